import { afterEach, beforeEach, expect, jest } from '@jest/globals';
import { Unavailable, createLogger, startEngine } from '../../src/index.js';
import { MemoryStorage } from './memory-backend.js';
import { MemoryHost } from './memory-host.js';
import { MemoryKernel } from './memory-kernel.js';
import { MemoryRecords } from './memory-store.js';

export const RWO = { mode: 'ReadWriteOnce' };
export const pass = (ms) => jest.advanceTimersByTimeAsync(ms);
export const forever = () => new Promise(() => undefined);
export const refusal = (code, text = '') => ({ code, message: expect.stringMatching(text) });

/** Moves the clock on until the promise has settled, and settles as it does. */
export async function settled(promise) {
  let done = false;
  promise.then(
    () => (done = true),
    () => (done = true),
  );
  for (await pass(0); !done;) await pass(100);
  return promise;
}

/** Real engines on machines, storage and a store that are all in memory, under a virtual clock. */
export class World {
  readonly records = new MemoryRecords();
  readonly storage;
  readonly hosts = new Map();
  readonly logged = [];

  constructor(readonly options = {}) {
    this.storage = options.storage ?? new MemoryStorage();
  }

  host(node) {
    const storage = this.options.scope === 'node' ? new MemoryStorage() : this.storage;
    if (!this.hosts.has(node)) this.hosts.set(node, new MemoryHost(node, storage));
    const host = this.hosts.get(node);
    if (this.options.kernel) host.kernel ??= new MemoryKernel(storage);
    return host;
  }

  holders() {
    return this.records.values('holds').flatMap(({ holders }) => holders);
  }

  /**
   * Starts a process. `steps` lists its effects on the outside, and `faults[step] = (effect, call) => …` stands in for
   * one. After `kill`, nothing that it does has an effect, or an answer.
   */
  async start(node, role = 'all', { offline = false, takeOver = this.options.takeOver } = {}) {
    const host = this.host(node);
    const process = { host, steps: [], faults: {}, offline, dead: false };
    const around = async (step, effect, call) => {
      if (process.dead) return forever();
      if (process.offline && step.includes(' ')) throw new Unavailable('The store cannot be reached.');
      const routine = /heartbeats|nodes|describe|check/.test(step);
      if (!routine) process.steps.push(step);
      const fault = process.faults[step] ?? (routine ? undefined : process.faults.any);
      const result = await (fault ? fault(effect, call) : effect());
      return process.dead ? forever() : result;
    };
    const engine = await startEngine({
      backend: host.storage.backend(node, around, this.options),
      dataDir: '/data',
      takeOver,
      nodeLabels: this.options.nodeLabels,
      keyProviders: this.options.keys?.providers(around),
      store: this.records.connect(around),
      log: createLogger('debug', { write: (line) => this.logged.push(line) }),
      replacements: host.replacements(role, around),
    });
    await pass(0);
    process.steps.length = 0;
    return Object.assign(process, engine, verbs(engine), { kill: () => (process.dead = true) });
  }
}

/** The calls that kubelet makes, with its paths filled in. */
function verbs({ controller, mounts, holds }) {
  const stagingPath = (handle) => `/staging/${handle}`;
  const stage = (handle, usage = RWO, caller) => mounts.stage({ handle, usage, path: stagingPath(handle) }, caller);
  const publish = (handle, pod = 'web', usage = RWO, readOnly = false) =>
    mounts.publish({
      handle,
      usage,
      readOnly,
      stagingPath: stagingPath(handle),
      path: `/pods/${pod}`,
      pod: { uid: `uid-${pod}`, name: pod, namespace: 'shop' },
    });
  const unpublish = (handle, pod = 'web') => mounts.unpublish({ handle, path: `/pods/${pod}` });
  const unstage = (handle) => mounts.unstage({ handle, path: stagingPath(handle) });
  return {
    stage,
    publish,
    unpublish,
    unstage,
    create: async (name = 'data', request = {}) =>
      (await controller.createVolume({ name, usages: [RWO], ...request })).handle,
    use: (handle, pod, usage) => stage(handle, usage).then(() => publish(handle, pod, usage)),
    leave: (handle, pod) => unpublish(handle, pod).then(() => unstage(handle)),
    fence: async (node) => {
      const [{ key, holders }] = await holds.list({ node });
      await holds.revoke({ key, token: holders.find((holder) => holder.node === node).token, reason: 'it is lost' });
    },
  };
}

export function useVirtualClock() {
  beforeEach(() => void jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate'] }));
  afterEach(() => {
    jest.clearAllTimers();
    jest.useRealTimers();
  });
}

/** Two nodes and a volume. */
export async function twoNodes(options, request) {
  const world = new World(options);
  const [a, b] = [await world.start('a'), await world.start('b')];
  const handle = await a.create('data', request);
  a.steps.length = 0;
  return { world, a, b, handle, disk: world.storage.disks.get('data') };
}

export const on = (node) => ({ 'hawser.dev/node': node });

/** Two nodes and a controller, with a `node`-scope back end. */
export async function cluster(options = {}, poolIds = {}) {
  const world = new World({ scope: 'node', ...options });
  for (const [node, id] of Object.entries(poolIds)) world.host(node).storage.poolId = id;
  const [a, b, hq] = [
    await world.start('a', 'node'),
    await world.start('b', 'node'),
    await world.start('hq', 'controller'),
  ];
  const where = (name) => ['a', 'b'].filter((node) => world.host(node).storage.disks.has(name));
  return { world, a, b, hq, where };
}
