import { getProfile } from "../lib/profile";
import { rename } from "./actions";

export default async function Profile() {
  return (
    <form action={rename}>
      <h1>{(await getProfile()).name}</h1>
      <input name="name" aria-label="Display name" />
      <button>Rename</button>
    </form>
  );
}
