const posts = [
  { slug: "tides", title: "Reading the tides", body: "Twice a day, give or take." },
  { slug: "knots", title: "Three useful knots", body: "Start with the bowline." },
];

export async function getPost(slug: string) {
  return posts.find((post) => post.slug === slug);
}
