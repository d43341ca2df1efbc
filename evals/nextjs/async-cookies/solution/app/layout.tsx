import { cookies } from "next/headers";

export default async function RootLayout({ children }: { children: React.ReactNode }) {
  const dark = (await cookies()).get("theme")?.value === "dark";
  return (
    <html lang="en" data-theme={dark ? "dark" : "light"}>
      <body>{children}</body>
    </html>
  );
}
