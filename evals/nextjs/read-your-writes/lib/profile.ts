import { cacheTag } from "next/cache";

const row = { name: "Ada" };

export async function getProfile() {
  "use cache";
  cacheTag("profile");
  return { ...row };
}

export async function setName(name: string) {
  row.name = name;
}
