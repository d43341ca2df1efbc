const notes: string[] = [];

export async function saveNote(text: string) {
  if (!text) throw new Error("A note can't be empty.");
  return { id: notes.push(text) };
}
