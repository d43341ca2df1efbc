"use server";

import { saveNote } from "../lib/notes";

export async function createNote(_: { error?: string }, form: FormData): Promise<{ error?: string }> {
  try {
    await saveNote(String(form.get("text") ?? ""));
    return {};
  } catch {
    return { error: "Could not save the note." };
  }
}
