"use server";

import { redirect } from "next/navigation";
import { saveNote } from "../lib/notes";

export async function createNote(_: { error?: string }, form: FormData): Promise<{ error?: string }> {
  let id: number;
  try {
    ({ id } = await saveNote(String(form.get("text") ?? "")));
  } catch {
    return { error: "Could not save the note." };
  }
  redirect(`/notes/${id}`);
}
