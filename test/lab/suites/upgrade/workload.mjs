// What pods do on their volumes. It reads one request a line, as JSON, and answers likewise, so it can run in the guest.
import { Buffer } from 'node:buffer';
import { execFileSync } from 'node:child_process';
import console from 'node:console';
import { createHash, randomBytes } from 'node:crypto';
import { constants, mkdirSync, statSync, statfsSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import process from 'node:process';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';

const DATA_BYTES = 256 * 1024;
const RECORD_BYTES = 16;
const writers = new Map();

/** The data and then the writer's records are at the start of a raw device, or in one file of a filesystem. */
const openVolume = (path, flags) =>
  statSync(path).isDirectory() ? open(join(path, 'data'), flags) : open(path, flags & ~constants.O_CREAT);

async function using(path, flags, work) {
  const file = await openVolume(path, flags);
  try {
    return await work(file);
  } finally {
    await file.close();
  }
}

async function read(path, position, length) {
  const buffer = Buffer.alloc(length);
  await using(path, constants.O_RDONLY, (file) => file.read(buffer, 0, length, position));
  return buffer;
}

const sha256 = (data) => createHash('sha256').update(data).digest('hex');
const record = (n) => `${n}\n`.padStart(RECORD_BYTES);

async function keepWriting(writer) {
  try {
    while (writer.running) {
      await writer.file.write(record(writer.acknowledged), DATA_BYTES + writer.acknowledged * RECORD_BYTES);
      await writer.file.datasync();
      writer.acknowledged++;
      await sleep(200);
    }
  } catch (error) {
    writer.error = error.message;
  }
}

const requests = {
  mkdir: (path) => void mkdirSync(path, { recursive: true }),
  fill: (path) =>
    using(path, constants.O_WRONLY | constants.O_CREAT, async (file) => {
      const data = randomBytes(DATA_BYTES);
      await file.writeFile(data);
      await file.sync();
      return sha256(data);
    }),
  checksum: async (path) => sha256(await read(path, 0, DATA_BYTES)),
  /** How many of the first `count` records are not as they were written. */
  async lost(path, count) {
    const text = String(await read(path, DATA_BYTES, count * RECORD_BYTES));
    return Array.from({ length: count }).filter((_, n) => !text.startsWith(record(n), n * RECORD_BYTES)).length;
  },
  size(path) {
    if (!statSync(path).isDirectory()) return Number(execFileSync('blockdev', ['--getsize64', path]));
    const { blocks, bsize } = statfsSync(path);
    return blocks * bsize;
  },
  /** Starts a writer, or resumes it on the descriptor that it had. */
  async write(path) {
    if (!writers.has(path)) writers.set(path, { file: await openVolume(path, constants.O_WRONLY), acknowledged: 0 });
    const writer = Object.assign(writers.get(path), { running: true });
    writer.done = keepWriting(writer);
  },
  progress: (path) => ({ acknowledged: writers.get(path).acknowledged, error: writers.get(path).error }),
  async pause(path) {
    await Object.assign(writers.get(path), { running: false }).done;
    return requests.progress(path);
  },
  async close(path) {
    const progress = await requests.pause(path);
    await writers.get(path).file.close();
    writers.delete(path);
    return progress;
  },
};

createInterface({ input: process.stdin })
  .on('line', async (line) => {
    const { id, name, args } = JSON.parse(line);
    try {
      console.log(JSON.stringify({ id, result: await requests[name](...args) }));
    } catch (error) {
      console.log(JSON.stringify({ id, error: error.message }));
    }
  })
  .on('close', () => process.exit());
