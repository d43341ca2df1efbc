import Counter from "./counter";

export const metadata = { title: "Lap counter", description: "Count your laps" };

export default function Laps() {
  return <Counter />;
}
