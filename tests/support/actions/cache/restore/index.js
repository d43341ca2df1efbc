const fs = require("fs");
const { CACHES, INPUT_PATH, INPUT_KEY, "INPUT_RESTORE-KEYS": prefix } = process.env;

const entries = fs.existsSync(CACHES) ? fs.readdirSync(CACHES).sort() : [];
const fallback = prefix && entries.findLast((name) => name.startsWith(prefix));
const entry = entries.includes(INPUT_KEY) ? INPUT_KEY : fallback;
if (entry) fs.cpSync(`${CACHES}/${entry}`, INPUT_PATH, { recursive: true });
