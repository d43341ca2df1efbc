"use server";

import { updateTag } from "next/cache";
import { setName } from "../lib/profile";

export async function rename(form: FormData) {
  await setName(String(form.get("name")));
  updateTag("profile");
}
