const fs = require("fs");
const { CACHES, INPUT_PATH, INPUT_KEY } = process.env;

const entry = `${CACHES}/${INPUT_KEY}`;
if (fs.existsSync(INPUT_PATH) && !fs.existsSync(entry)) {
  fs.cpSync(INPUT_PATH, entry, { recursive: true });
}
