import { type FileHandle, open, readFile, statfs } from 'node:fs/promises';
import { basename } from 'node:path';
import type { Call } from '../contracts/call.js';
import { Unavailable, errnoOf, undefinedIfMissing } from '../errors.js';
import { type Extent, ExtentList, endOf, lengthOf } from './extents.js';
import { seek, systemCall } from './libc.js';
import { type LoopDevices, backingFileOf } from './loop-devices.js';

export const PIECE_BYTES = 2 ** 20;

const SECTOR_BYTES = 512;

/** The smallest run of zeros that is worth a hole. */
const HOLE_BYTES = 2 ** 16;
const ZEROS = Buffer.alloc(PIECE_BYTES);

/** FALLOC_FL_KEEP_SIZE and FALLOC_FL_PUNCH_HOLE. On a device, it fails unless the range is sure to read as zeros. */
const PUNCH_HOLE = 3;

const FUSE_SUPER_MAGIC = 0x65735546;

/** Bulk reads and writes of a block device that nothing else uses. */
export class DiskIo {
  private constructor(
    private readonly file: FileHandle,
    readonly device: string,
    readonly size: number,
    private readonly loops: LoopDevices,
    private readonly call: Call,
  ) {}

  static async use<T>(
    { device, size, writes }: { readonly device: string; readonly size: number; readonly writes: boolean },
    loops: LoopDevices,
    call: Call,
    work: (disk: DiskIo) => Promise<T>,
  ): Promise<T> {
    const file = await open(device, writes ? 'r+' : 'r');
    try {
      const disk = new DiskIo(file, device, size, loops, call);
      const result = await work(disk);
      if (writes) await disk.flush();
      return result;
    } finally {
      await file.close();
    }
  }

  /** Ranges outside which it has only zeros. It is read to its end, unless it is a loop device whose file tells. */
  async dataExtents(): Promise<readonly Extent[]> {
    const mapped = await this.mapOfBackingFile();
    // A filesystem that knows no holes calls everything data.
    if (mapped && lengthOf(mapped) < this.size) return mapped;
    const found = new ExtentList();
    await this.call.step('looking for the data', async () => {
      let offset = 0;
      for await (const piece of this.read([{ offset, length: this.size }])) {
        for (const run of runsOfData(piece)) found.add({ ...run, offset: offset + run.offset });
        offset += piece.length;
      }
    });
    return found.extents;
  }

  /** Reads one piece ahead. */
  async *read(extents: readonly Extent[]): AsyncGenerator<Buffer> {
    let ahead: Promise<Buffer> | undefined;
    for (const piece of piecesOf(extents)) {
      this.call.signal.throwIfAborted();
      const ready = await ahead;
      (ahead = this.readPiece(piece)).catch(() => undefined);
      if (ready) yield ready;
    }
    if (ahead) yield await ahead;
  }

  /** Leaves out runs of zeros, so the range must read as zeros already. */
  async write(offset: number, piece: Buffer): Promise<void> {
    for (const run of runsOfData(piece))
      await this.writePiece(offset + run.offset, piece.subarray(run.offset, endOf(run)));
  }

  flush(): Promise<void> {
    return this.call.step('flushing the device', () => this.file.sync());
  }

  /** Makes all of it read as zeros. */
  async clear(): Promise<void> {
    try {
      await systemCall('fallocate', this.file.fd, PUNCH_HOLE, 0, this.size);
    } catch (error) {
      if (errnoOf(error) !== 'ENOTSUP') throw error;
      for (const { offset, length } of piecesOf(await this.dataExtents()))
        await this.writePiece(offset, ZEROS.subarray(0, length));
    }
  }

  private async readPiece({ offset, length }: Extent): Promise<Buffer> {
    const { buffer, bytesRead } = await this.file.read(Buffer.allocUnsafe(length), 0, length, offset);
    if (bytesRead !== length)
      throw new Unavailable(`${this.device} gave ${bytesRead} of ${length} bytes at ${offset}.`);
    return buffer;
  }

  private async writePiece(offset: number, piece: Buffer): Promise<void> {
    this.call.signal.throwIfAborted();
    const { bytesWritten } = await this.file.write(piece, 0, piece.length, offset);
    if (bytesWritten !== piece.length)
      throw new Unavailable(`${this.device} took ${bytesWritten} of ${piece.length} bytes at ${offset}.`);
  }

  private async mapOfBackingFile(): Promise<readonly Extent[] | undefined> {
    const { call, device, loops, size } = this;
    const path = backingFileOf(device);
    // Its path may lead to another file in this mount namespace, whose holes would then be left out of the copy.
    if (path === '' || !(await loops.find(path, call)).includes(device)) return undefined;
    if ((await readFile(`/sys/block/${basename(device)}/loop/offset`, 'utf8')).trim() !== '0') return undefined;
    const file = await open(path).catch(undefinedIfMissing);
    if (!file) return undefined;
    try {
      // Such a file's holes are only what its daemon says. QEMU takes an RBD image's from librbd's fast diff, which in
      // several releases has left out a clone's parent, or given wrong offsets.
      if ((await statfs(`/proc/self/fd/${file.fd}`)).type === FUSE_SUPER_MAGIC) return undefined;
      const found = new ExtentList();
      for (let at = await seek(file.fd, 0, 'data'); at !== undefined && at < size;) {
        call.signal.throwIfAborted();
        const offset = Math.floor(at / SECTOR_BYTES) * SECTOR_BYTES;
        const end = Math.min(
          Math.ceil(((await seek(file.fd, at, 'hole')) ?? size) / SECTOR_BYTES) * SECTOR_BYTES,
          size,
        );
        if (end <= at) return undefined;
        found.add({ offset, length: end - offset });
        at = await seek(file.fd, end, 'data');
      }
      return found.extents;
    } finally {
      await file.close();
    }
  }
}

export function* piecesOf(extents: readonly Extent[]): Generator<Extent> {
  for (const extent of extents) {
    for (let { offset } = extent; offset < endOf(extent); offset += PIECE_BYTES)
      yield { offset, length: Math.min(PIECE_BYTES, endOf(extent) - offset) };
  }
}

function runsOfData(piece: Buffer): readonly Extent[] {
  const runs = new ExtentList();
  for (let offset = 0; offset < piece.length; offset += HOLE_BYTES) {
    const length = Math.min(HOLE_BYTES, piece.length - offset);
    if (piece.compare(ZEROS, 0, length, offset, offset + length) !== 0) runs.add({ offset, length });
  }
  return runs.extents;
}
