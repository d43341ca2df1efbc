// Sets aside the packages in node_modules that package-lock.json doesn't describe, and puts them
// back after an install. One whose entry in package.json has changed meanwhile is not put back.
const fs = require("fs");
const path = require("path");

const [action, stash] = process.argv.slice(2);

function json(file) {
  try {
    return JSON.parse(fs.readFileSync(file, "utf8"));
  } catch {
    return undefined;
  }
}

function wanted(name) {
  const manifest = json("package.json") ?? {};
  const tables = ["dependencies", "devDependencies", "optionalDependencies"];
  return tables.map((table) => manifest[table]?.[name]).find(Boolean) ?? null;
}

function installed(folder = "") {
  const names = fs.readdirSync(path.join("node_modules", folder)).filter((name) => name[0] !== ".");
  return names.flatMap((name) => (name[0] === "@" ? installed(name) : [path.join(folder, name)]));
}

function copy(from, to) {
  fs.rmSync(to, { recursive: true, force: true });
  fs.mkdirSync(path.dirname(to), { recursive: true });
  fs.cpSync(from, to, { recursive: true, verbatimSymlinks: true, preserveTimestamps: true });
}

function isUnlisted(name, locked, actual) {
  const place = `node_modules/${name}`;
  const entry = locked[place];
  if (!entry || Boolean(entry.link) !== fs.lstatSync(place).isSymbolicLink()) return true;
  if (entry.link) return false;
  const integrity = actual[place]?.integrity;
  const otherBuild = integrity && entry.integrity && integrity !== entry.integrity;
  return otherBuild || json(`${place}/package.json`)?.version !== entry.version;
}

function keep() {
  const locked = json("package-lock.json")?.packages;
  // npm keeps its own record of what is installed here, and no other package manager does.
  const actual = json("node_modules/.package-lock.json")?.packages;
  if (!locked || !actual) return;
  const names = installed().filter((name) => isUnlisted(name, locked, actual));
  if (!names.length) return;
  for (const name of [...names, ".bin"]) {
    if (fs.lstatSync(`node_modules/${name}`, { throwIfNoEntry: false })) {
      copy(`node_modules/${name}`, `${stash}/${name}`);
    }
  }
  const specs = Object.fromEntries(names.map((name) => [name, wanted(name)]));
  fs.writeFileSync(`${stash}/.specs`, JSON.stringify(specs));
}

function restore() {
  const specs = json(`${stash}/.specs`) ?? {};
  const kept = Object.keys(specs).filter((name) => specs[name] === wanted(name));
  for (const name of kept) copy(`${stash}/${name}`, `node_modules/${name}`);
  for (const program of fs.existsSync(`${stash}/.bin`) ? fs.readdirSync(`${stash}/.bin`) : []) {
    const link = `${stash}/.bin/${program}`;
    const target = fs.lstatSync(link).isSymbolicLink() ? fs.readlinkSync(link) : "";
    if (kept.some((name) => target.startsWith(`../${name}/`))) copy(link, `node_modules/.bin/${program}`);
  }
  fs.rmSync(stash, { recursive: true, force: true });
}

({ keep, restore })[action]();
