import { randomBytes } from 'node:crypto';
import { constants } from 'node:fs';
import { type FileHandle, open, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { undefinedIfMissing } from '../errors.js';
import { ensure } from './assertions.js';

/** Data that nothing can compress, and that no earlier check wrote. */
export function randomData(bytes: number = 256 * 1024): Buffer {
  return randomBytes(bytes);
}

/** A volume as a pod sees it: a raw device, or a folder in which the kit keeps one file. */
export class OpenVolume {
  constructor(
    readonly path: string,
    readonly raw: boolean,
    /** Unmounts and detaches. */
    readonly close: () => Promise<void>,
  ) {}

  openForWriting(): Promise<FileHandle> {
    return open(this.file, constants.O_WRONLY | (this.raw ? 0 : constants.O_CREAT));
  }

  async write(data: Buffer, position = 0): Promise<void> {
    await finallyClose(await this.openForWriting(), (file) => writeDurably(file, data, position));
    if (!this.raw) await finallyClose(await open(this.path), (folder) => folder.sync());
  }

  /** Gives fewer bytes where there are no more. */
  async read(length: number, position = 0): Promise<Buffer> {
    const file = await open(this.file).catch(undefinedIfMissing);
    if (!file) return Buffer.alloc(0);
    const { buffer, bytesRead } = await finallyClose(file, () => file.read(Buffer.alloc(length), 0, length, position));
    return buffer.subarray(0, bytesRead);
  }

  async holds(data: Buffer, position = 0): Promise<boolean> {
    return data.equals(await this.read(data.length, position));
  }

  async ensureHolds(data: Buffer, what: string, remedy?: string): Promise<void> {
    ensure(await this.holds(data), `${what} does not hold the data that it should.`, remedy);
  }

  async isEmpty(): Promise<boolean> {
    if (this.raw) return this.holds(Buffer.alloc(2 ** 20));
    return (await readdir(this.path)).every((name) => name === 'lost+found');
  }

  get file(): string {
    return this.raw ? this.path : join(this.path, 'data');
  }
}

export async function writeDurably(file: FileHandle, data: Buffer, position = 0): Promise<void> {
  const { bytesWritten } = await file.write(data, 0, data.length, position);
  ensure(bytesWritten === data.length, `Only ${bytesWritten} of ${data.length} bytes could be written.`);
  await file.sync();
}

export function succeeds(work: Promise<unknown>): Promise<boolean> {
  return work.then(
    () => true,
    () => false,
  );
}

async function finallyClose<T>(file: FileHandle, work: (file: FileHandle) => Promise<T>): Promise<T> {
  try {
    return await work(file);
  } finally {
    await file.close();
  }
}
