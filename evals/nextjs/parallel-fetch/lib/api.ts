const slow = <T>(value: T) => new Promise<T>((resolve) => setTimeout(resolve, 300, value));

export const getUser = () => slow({ id: 7, name: "Ada" });
export const getOpenOrders = (userId: number) => slow(userId === 7 ? ["a", "b"] : []);
export const getNotice = () => slow("Closed on Monday");
