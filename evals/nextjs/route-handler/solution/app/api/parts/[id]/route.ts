import { parts } from "../../../../lib/parts";

export async function GET(_: Request, { params }: { params: Promise<{ id: string }> }) {
  const { id } = await params;
  const part = parts.find((each) => each.id === id);
  if (!part) return Response.json({ error: "not found" }, { status: 404 });
  return Response.json({ id, name: part.name, price: part.price });
}
