import { IoController } from '../../src/host/io-limits.js';
import { Luks } from '../../src/host/luks.js';
import { Freezer, Refused, replace, withSignal } from '../../src/index.js';
import { withTimeout } from '../../src/util/time.js';

const through = (around, methods) =>
  Object.fromEntries(
    Object.entries(methods).map(([name, method]) => [
      name,
      (...args) => around(name, () => method(...args), args.at(-1)),
    ]),
  );

/** dm-crypt, io.max and freezes, in memory. An encrypted disk has `luks: { slots, inside }`. */
export class MemoryKernel {
  readonly mappings = new Map();
  readonly limits = new Map();
  readonly frozen = new Set();
  readonly commands = [];
  hasCgroup2 = true;
  isForeign = false;
  syncMs = 0;
  private readonly numbers = [];

  constructor(private readonly storage) {}

  numberOf(device) {
    if (!this.numbers.includes(device)) this.numbers.push(device);
    return `8:${this.numbers.indexOf(device)}`;
  }

  plainSide(device) {
    const disk = this.mappings.get(device.replace('/dev/', ''));
    return disk && Object.assign(disk.luks.inside, { clients: disk.clients, size: disk.size - 2 ** 24 });
  }

  replacements(around) {
    const { mappings, limits, frozen } = this;
    const diskAt = (device) => this.storage.disks.get(device.replace('/dev/', ''));
    const opens = (device, { text }) => diskAt(device).luks.slots.includes(text);
    const requireCgroup2 = () => {
      if (!this.hasCgroup2) throw new Refused('The node needs cgroup v2.');
    };
    const luks = through(around, {
      async format(device, { text }) {
        const disk = Object.assign(diskAt(device), { fs: 'crypto_LUKS', luks: { slots: [], inside: { formats: 0 } } });
        await around('firstSlot', () => disk.luks.slots.push(text));
      },
      hasKeys: (device) => diskAt(device).luks.slots.length > 0,
      open: (device, name, passphrase) =>
        opens(device, passphrase) ? mappings.set(name, diskAt(device)) && `/dev/${name}` : undefined,
      resize: () => undefined,
      close: (name) => mappings.delete(name),
      opens,
      addKey: (device, _existing, { text }) => diskAt(device).luks.slots.push(text),
      removeKey: (device, passphrase) =>
        opens(device, passphrase) &&
        !!diskAt(device).luks.slots.splice(diskAt(device).luks.slots.indexOf(passphrase.text), 1),
    });
    return [
      replace(Luks, { ...luks, find: async (name) => (mappings.has(name) ? `/dev/${name}` : undefined) }),
      replace(IoController, {
        has: async (device) => requireCgroup2() ?? limits.has(device),
        set: async (device, wanted) =>
          requireCgroup2() ?? (Object.keys(wanted).length ? limits.set(device, wanted) : limits.delete(device)),
      }),
      replace(Freezer, {
        recover: async () => undefined,
        interrupt: async () => undefined,
        during: ([{ from }], limitMs, call, work) =>
          withTimeout(limitMs, call.signal, async (signal) => {
            frozen.add(from);
            return (async () => work(withSignal(call, signal), !this.isForeign))().finally(() => frozen.delete(from));
          }),
      }),
    ];
  }
}

/** The key provider `vault`. */
export class MemoryKeys {
  readonly stored = new Map();
  private revisions = 0;

  providers(around) {
    const { stored } = this;
    const { readKey, writeKey, deleteKey } = through(around, {
      readKey: (id) => stored.get(id),
      writeKey: (id, passphrases, expected) =>
        stored.get(id)?.revision === expected && !!stored.set(id, { passphrases, revision: String(++this.revisions) }),
      deleteKey: (id) => stored.delete(id),
    });
    const plain = { read: readKey, write: writeKey, delete: deleteKey };
    const vault = {
      ...plain,
      readForeign: async ({ handle }) => (await readKey(`old/${handle}`))?.passphrases[0],
      deleteForeign: ({ handle }) => deleteKey(`old/${handle}`),
    };
    return async (name) => ({ vault, plain })[name];
  }
}

/** Kills a process before or after each of its effects in turn. `prepare` returns the process, the work, and the check. */
export async function atEachKill(pass, prepare) {
  for (let point = 0; ; point += 1) {
    const { process, work, check } = await prepare();
    let steps = 0;
    process.faults.any = async (effect) => {
      if (steps++ * 2 === point) return process.kill();
      const isLast = steps * 2 - 1 === point;
      const result = await effect();
      if (isLast) process.kill();
      return result;
    };
    let ended = false;
    work().then(
      () => (ended = true),
      () => undefined,
    );
    for (await pass(0); !ended && !process.dead;) await pass(100);
    delete process.faults.any;
    if (ended) return point;
    await check();
  }
}
