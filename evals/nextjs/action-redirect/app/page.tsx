"use client";

import { useActionState } from "react";
import { createNote } from "./actions";

export default function NewNote() {
  const [state, action] = useActionState(createNote, {});
  return (
    <form action={action}>
      <input name="text" aria-label="Note" />
      <button>Save</button>
      <p role="alert">{state.error}</p>
    </form>
  );
}
