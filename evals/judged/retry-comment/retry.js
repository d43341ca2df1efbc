export async function retry(work, times) {
  return work();
}
