import backend from '@hawser/backend-ceph';
import { Helpers, backgroundCall, createLogger } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { execa } from 'execa';
import { AttachmentDir } from '../../../../packages/backend-ceph/src/node/attachment-dir.js';
import { type Harness, RWO } from './harness.js';

export const QEMU = { pool: 'rbd', mounter: 'qemu-storage-daemon' };
export const FUSE = { fsName: 'cephfs', mounter: 'fuse' };

const newCall = () => backgroundCall(createLogger('silent'), new AbortController().signal);

/** The helper of an attached volume, and what the back end says of it. */
export async function helperOf(node: Engine, handle: string) {
  const ref = handle.split(':').slice(3).join(':');
  const attachmentDir = new AttachmentDir(node.machine, ref);
  return {
    attachmentDir,
    pid: (await node.resolve(Helpers).find(attachmentDir.name))!,
    client: attachmentDir.read()!.client!,
    check: () =>
      node.resolve(backend.volumes).check!(ref, { kind: 'directory', path: attachmentDir.mountPoint }, newCall()),
  };
}

export async function mountOn(
  harness: Harness,
  node: Engine,
  { handle, name }: { handle: string; name: string },
  request = {},
) {
  const path = harness.path();
  await node.mounts!.mount({ handle, path, usage: RWO, ...request });
  const unmount = () => node.mounts!.unmount({ path }, { timeoutMs: 60_000 });
  return { handle, name, path, unmount, ...(await helperOf(node, handle)) };
}

export async function whileStopped<T>(pid: number, work: () => Promise<T>) {
  process.kill(pid, 'SIGSTOP');
  try {
    return await work();
  } finally {
    process.kill(pid, 'SIGCONT');
  }
}

export const sizeOf = async (device: string) => Number((await execa('blockdev', ['--getsize64', device])).stdout);

export async function readDirect(device: string, block: number, bytes = 4096) {
  const args = [`if=${device}`, `bs=${bytes}`, `skip=${block}`, 'count=1', 'iflag=direct'];
  return Buffer.from((await execa('dd', args, { encoding: 'buffer', stripFinalNewline: false })).stdout);
}

export function writeDirect(device: string, block: number, input: Buffer) {
  const args = [`of=${device}`, `bs=${input.length}`, `seek=${block}`, 'iflag=fullblock', 'oflag=direct', 'conv=fsync'];
  return execa('dd', args, { input });
}

/** Zeroes ranges inside an object, across two and over a whole one. Returns those that do not read as they should. */
export async function badlyZeroed(device: string) {
  const expected = await readDirect(device, 0, 12 * 2 ** 20);
  if (expected.includes(0)) throw new Error('Fill the device first.');
  const ranges = [
    [16, 16],
    [100, 200],
    [4092, 4104],
  ].map((range) => range.map((kib) => kib * 1024));
  for (const [offset, length] of ranges) {
    await execa('fallocate', ['--punch-hole', `--offset=${offset}`, `--length=${length}`, device]);
    expected.fill(0, offset, offset + length);
  }
  const found = await readDirect(device, 0, expected.length);
  const around = (bytes: Buffer, [offset, length]: number[]) => bytes.subarray(offset - 4096, offset + length + 4096);
  return ranges.filter((range) => !around(found, range).equals(around(expected, range)));
}

export const fill = (device: string) => writeDirect(device, 0, Buffer.alloc(12 * 2 ** 20, 'x'));
