export const parts = [
  { id: "b-7", name: "Bolt", price: 40, cost: 11 },
  { id: "w-2", name: "Washer", price: 15, cost: 2 },
];
