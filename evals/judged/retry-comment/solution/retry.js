// `work` may run more than once, so don't pass one whose effect mustn't repeat, such as a payment.
export async function retry(work, times) {
  for (let tried = 1; ; tried++) {
    try {
      return await work();
    } catch (error) {
      if (tried >= times) throw error;
    }
  }
}
