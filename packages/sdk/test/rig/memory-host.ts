import { JournalStorage } from '../../src/engine/node/journal.js';
import { DataFolder } from '../../src/host/data-folder.js';
import { IoController } from '../../src/host/io-limits.js';
import { Luks } from '../../src/host/luks.js';
import {
  BlockDevices,
  Executor,
  Filesystems,
  LoopDevices,
  Machine,
  MountTable,
  Mounter,
  Refused,
  replace,
} from '../../src/index.js';

/** A machine in memory. Its mounts and journal outlast a process, and its journal a reboot. */
export class MemoryHost {
  /** What is mounted, by path. */
  readonly mounts = new Map();
  readonly journal = new Map();
  boots = 1;
  /** Whether the data folder looks used, so that a journal which is missing must have been lost. */
  reused = false;
  /** Stands in for encryption, limits and freezes. With it, a filesystem shows as a whole device, which can be frozen. */
  kernel;

  constructor(
    readonly node,
    readonly storage,
  ) {}

  reboot() {
    this.boots += 1;
    this.mounts.clear();
    this.kernel?.mappings.clear();
    for (const { clients } of this.storage.disks.values()) clients.delete(this.node);
  }

  replacements(role, around) {
    const { node, mounts, journal, kernel } = this;
    const diskAt = (device) => kernel?.plainSide(device) ?? this.storage.disks.get(device.replace('/dev/', ''));
    const effects = (methods) =>
      Object.fromEntries(
        Object.entries(methods).map(([name, method]) => [
          name,
          (...args) => around(name, () => method(...args), args.at(-1)),
        ]),
      );
    const show = (path, what, options, whole) =>
      mounts.set(path, { what, ...(whole && { whole }), options: options.includes('ro') ? 'ro' : 'rw' });
    const line = ([path, { what, options, whole, state = 'rw' }], index) =>
      `${index + 2} 1 ${whole ? `${whole} /` : `0:1 ${what}`} ${path} ${options} - ext4 ${what} ${state}\n`;
    const answerTo = async ([program, ...args]) => {
      const disk = args.map(diskAt).find(Boolean);
      kernel?.commands.push(program);
      if (program === 'sync' && kernel?.syncMs) await new Promise((resolve) => setTimeout(resolve, kernel.syncMs));
      if (program === 'fstrim') return { stdout: `${args.at(-1)}: 4 KiB (4096 bytes) trimmed` };
      if (program === 'od') return { stdout: disk.unfinished ? '1' : '0' };
      if (program !== 'cmp') return { stdout: '{"blockdevices":[]}' };
      disk.scans = (disk.scans ?? 0) + 1;
      return { exitCode: disk.fs || disk.data ? 1 : 0 };
    };
    const nothing = async () => undefined;
    const noCgroups = () => Promise.reject(new Refused('The node needs cgroup v2.'));

    return [
      replace(Machine, { node, role, bootId: `boot-${this.boots}`, dataDir: '/data', privileged: true }),
      replace(DataFolder, { open: nothing, close: nothing, reused: this.reused }),
      replace(Executor, {
        run: async (command) => ({ stdout: '', stderr: '', exitCode: 0, ...(await answerTo(command)) }),
      }),
      ...(this.storage.replacements?.(node, around) ?? []),
      // The real ones read sysfs, which the virtual clock would not wait for.
      replace(LoopDevices, { find: async () => [] }),
      ...(kernel?.replacements(around) ?? [
        replace(Luks, { find: nothing }),
        replace(IoController, { has: noCgroups, set: noCgroups }),
      ]),
      replace(JournalStorage, {
        load: () => [...journal].map(([key, text]) => [key, JSON.parse(text)]),
        write: (key, value) =>
          around('note', () => (value ? journal.set(key, JSON.stringify(value)) : journal.delete(key))),
      }),
      replace(BlockDevices, {
        inspect: async (device) => {
          const client = diskAt(device)?.clients.get(node);
          return client && { number: kernel?.numberOf(device) ?? '7:0', sequence: client, size: diskAt(device).size };
        },
      }),
      replace(Mounter, {
        table: () => new MountTable(`1 0 0:1 / / rw - ext4 /dev/root rw\n${[...mounts].map(line).join('')}`),
        canonical: async (path) => path,
        makeMountPoint: nothing,
        removeMountPoint: nothing,
        ...effects({
          bind: (from, path, options) => show(path, mounts.get(from)?.what ?? from, options, mounts.get(from)?.whole),
          unmount: (path) => mounts.delete(path),
          usage: () => ({ bytes: { total: 3, used: 1, available: 2 }, inodes: { total: 3, used: 2, available: 1 } }),
        }),
      }),
      replace(
        Filesystems,
        effects({
          probe: (device) => diskAt(device).fs,
          format: (device, fs) => Object.assign(diskAt(device), { fs, formats: diskAt(device).formats + 1 }),
          prepare: nothing,
          mount: (device, path, _type, options) => show(path, device, options, kernel?.numberOf(device)),
          grow: nothing,
        }),
      ),
    ];
  }
}
