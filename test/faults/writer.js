// A pod's program: writer.js PATH raw|crypt|ext4|folder VOLUME POD SEED. It reads all blocks, and then writes, zeroes and
// reads them at random. It prints each operation before it starts and when it has ended, and dies when nobody listens.
import { Buffer } from 'node:buffer';
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';

const [path, form, volume, pod, seed] = process.argv.slice(2);
const [BLOCKS, BLOCK_BYTES, STAMP_BYTES, PAUSE_MS] = [32, 4096, 64, 200];
const { O_CREAT, O_DIRECT, O_RDWR } = fs.constants;

// O_DIRECT needs an aligned buffer, and WebAssembly's memory starts at a page.
const buffer = Buffer.from(new globalThis.WebAssembly.Memory({ initial: 1 }).buffer, 0, BLOCK_BYTES);
const now = () => Number(process.hrtime.bigint() / 1000n) / 1000;
const say = (message) => fs.writeSync(1, `${JSON.stringify(message)}\n`);
let state = Number(seed);
const below = (limit) => (state = (state * 48271) % 2147483647) % limit;
// Spread out, so that they fall in several of an image's objects.
const offsetOf = (block) => block * 64 * BLOCK_BYTES;
const filled = (stamp) => Buffer.alloc(BLOCK_BYTES, stamp.padEnd(STAMP_BYTES));

function open() {
  if (['raw', 'crypt'].includes(form)) return fs.openSync(path, O_RDWR | O_DIRECT);
  // As a container runtime does with a path that is missing.
  fs.mkdirSync(path, { recursive: true });
  const names = fs.readdirSync(path).filter((name) => !['blocks', 'closed', 'lost+found'].includes(name));
  const closed = fs.existsSync(`${path}/closed`) ? Number(fs.readFileSync(`${path}/closed`, 'latin1')) : undefined;
  say({ type: 'files', names, closed });
  const file = fs.openSync(`${path}/blocks`, O_RDWR | O_DIRECT | O_CREAT);
  const folder = fs.openSync(path, 'r');
  fs.fsyncSync(folder);
  fs.closeSync(folder);
  return file;
}

function valueAt(file, block) {
  buffer.fill(0, fs.readSync(file, buffer, 0, BLOCK_BYTES, offsetOf(block)));
  if (buffer.every((byte) => byte === 0)) return 'zeros';
  const stamp = buffer.toString('latin1', 0, STAMP_BYTES).trimEnd();
  const [value, place] = stamp.split('@');
  return place === String(block) && buffer.equals(filled(stamp)) ? value : 'torn';
}

function read(file, blocks) {
  const start = now();
  const values = blocks.map((block) => [block, valueAt(file, block)]);
  say({ type: 'read', start, end: now(), blocks: Object.fromEntries(values) });
}

function write(file, block, value) {
  say({ type: 'begin', start: now(), block, value });
  if (value === 'zeros') {
    // It shares this process's output, so that the pod has not ended until it has.
    const range = ['--offset', String(offsetOf(block)), '--length', String(BLOCK_BYTES)];
    execFileSync('fallocate', ['--punch-hole', ...range, '/proc/self/fd/3'], { stdio: ['ignore', 1, 'ignore', file] });
  } else {
    filled(`${value}@${block}`).copy(buffer);
    if (fs.writeSync(file, buffer, 0, BLOCK_BYTES, offsetOf(block)) < BLOCK_BYTES) throw new Error('a short write');
  }
  fs.fsyncSync(file);
  say({ type: 'end', end: now() });
}

/** In place, since ext4 writes out a file that was truncated or renamed over another. */
function writeAndClose() {
  const start = now();
  const note = fs.openSync(`${path}/closed`, O_RDWR | O_CREAT);
  try {
    fs.writeSync(note, String(start).padEnd(STAMP_BYTES));
  } finally {
    fs.closeSync(note);
  }
  say({ type: 'closed', start, end: now() });
}

let file;
let hasRead = false;
for (let serial = 0; ; serial++) {
  say({ type: 'begin', start: now() });
  try {
    file ??= open();
    if (!hasRead) read(file, [...Array(BLOCKS).keys()]);
    hasRead = true;
    const block = below(BLOCKS);
    write(file, block, form === 'raw' && below(8) === 0 ? 'zeros' : `${volume}/${pod}/${serial}`);
    say({ type: 'begin', start: now() });
    read(file, [below(2) ? block : below(BLOCKS)]);
    if (form === 'ext4') writeAndClose();
  } catch (error) {
    say({ type: 'end', end: now(), error: error.code ?? error.message });
  }
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, PAUSE_MS);
}
