import { getNotice, getOpenOrders, getUser } from "../lib/api";

export default async function Home() {
  const visitor = getUser();
  const [user, orders, notice] = await Promise.all([
    visitor,
    visitor.then(({ id }) => getOpenOrders(id)),
    getNotice(),
  ]);
  return (
    <main>
      <h1>{user.name}</h1>
      <p>Open orders: {orders.length}</p>
      <p>{notice}</p>
    </main>
  );
}
