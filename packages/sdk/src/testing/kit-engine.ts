import { withCheckedAnswers } from '../backend/answers.js';
import type { Parts } from '../backend/parts.js';
import { type Replacement, replace, wrap } from '../backend/replacements.js';
import {
  Cloning,
  Diagnostics,
  Expansion,
  Grants,
  Lifecycle,
  Modification,
  Pools,
  Snapshots,
  StaticVolumes,
} from '../contracts/abilities.js';
import { type Call, type Secrets, backgroundCall } from '../contracts/call.js';
import { Fencer } from '../contracts/fencer.js';
import type { KeyProviders } from '../contracts/key-provider.js';
import { NodeInventory } from '../contracts/node-inventory.js';
import { VolumeManager } from '../contracts/volume-manager.js';
import type { Caller, Mounts } from '../engine/api.js';
import { type Engine, type EngineOptions, startEngine } from '../engine/engine.js';
import { DEFAULT_TIMEOUT_MS } from '../engine/operations/operation.js';
import { hasBlankMark } from '../engine/volumes/labels.js';
import { NoSpace } from '../errors.js';
import { Executor } from '../host/executor.js';
import { createLogger } from '../log.js';
import { abortable, withTimeout } from '../util/time.js';
import { ensure } from './assertions.js';
import { ConnectedDisks } from './connected-disks.js';
import { InterceptedExecutor } from './effects/interception.js';
import { WATCHED_PARTS, collect } from './effects/watched-parts.js';
import { KIT_KEYS, MemoryKeys } from './memory-keys.js';
import type { ConformanceOptions } from './options.js';

const TOKENS = {
  volumes: VolumeManager,
  inventory: NodeInventory,
  snapshots: Snapshots,
  cloning: Cloning,
  expansion: Expansion,
  modification: Modification,
  fencer: Fencer,
  grants: Grants,
  statics: StaticVolumes,
  pools: Pools,
  diagnostics: Diagnostics,
};

export type PartName = keyof typeof TOKENS;

/** Where an engine stands in its cluster. */
export type Place = Pick<EngineOptions, 'node' | 'role' | 'store'>;

/** A killed process runs no `stop()`, which may be waiting for the call that was killed. */
const STOP_AFTER_KILL_MS = 1000;

/** One process of a driver, which the kit can restart. */
export class KitEngine {
  readonly disks: ConnectedDisks = new ConnectedDisks();
  readonly keys: MemoryKeys = new MemoryKeys();
  /** While set, only so many more snapshots succeed. */
  private snapshotsLeft: number | undefined;
  private running: Engine | undefined;
  private callers = new AbortController();
  private killed = false;

  constructor(
    readonly options: ConformanceOptions,
    private readonly dataDir: string,
    private place: Place,
  ) {}

  get engine(): Engine {
    ensure(this.running, 'The back end did not start.');
    return this.running;
  }

  get engineOptions(): EngineOptions {
    const { backend, config, log = createLogger('silent'), replacements = [] } = this.options;
    const own = [
      replace(Executor, new InterceptedExecutor()),
      ...WATCHED_PARTS,
      this.disks.wrapper(),
      this.stopsSoonAfterKill(),
      this.rationsSnapshots(),
      ...(backend.traits?.labels === 'store' ? [TRUSTS_BLANK_MARKS] : []),
    ];
    const keyProviders: KeyProviders = (id) => Promise.resolve(id === KIT_KEYS ? this.keys : undefined);
    const { dataDir, place } = this;
    return { backend, config, log, dataDir, keyProviders, ...place, replacements: [...replacements, ...own] };
  }

  has(name: PartName): boolean {
    const replaces = this.options.replacements?.some(({ token, wraps }) => token === TOKENS[name] && !wraps);
    return replaces === true || this.options.backend[name] !== undefined;
  }

  /** A part as the engine has it: completed, wrapped, and with its answers checked. A restart makes a new one. */
  part<Name extends PartName>(name: Name): NonNullable<Parts[Name]>;
  part(name: PartName): object {
    return withCheckedAnswers(this.engine.resolve<object>(TOKENS[name]), name, this.engine.name);
  }

  get volumes(): VolumeManager {
    return this.part('volumes');
  }

  get mounts(): Mounts {
    ensure(this.engine.mounts, 'The engine has no node.');
    return this.engine.mounts;
  }

  get timeoutMs(): number {
    return this.options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
  }

  get caller(): Caller {
    return { ...this.callerWithoutSecrets, secrets: this.options.secrets };
  }

  /** For the calls that get no secrets in a cluster. */
  get callerWithoutSecrets(): Caller {
    return { timeoutMs: this.timeoutMs, signal: this.callers.signal };
  }

  /** Calls the back end directly, for faults that the engine would hide. */
  callBackend<T>(work: (call: Call) => Promise<T>, secrets: Secrets = this.options.secrets ?? {}): Promise<T> {
    return withTimeout(this.timeoutMs, undefined, (signal) =>
      abortable(Promise.resolve(work({ ...backgroundCall(this.engine.log, signal), secrets })), signal),
    );
  }

  /** Collects everything that a listing yields. */
  list<T>(listing: (call: Call) => AsyncIterable<T>): Promise<T[]> {
    return this.callBackend((call) => collect(listing(call)), {});
  }

  /** Starts a new engine, with new instances of the back end's classes, so that in-memory state is lost. */
  async restart(place: Place = this.place): Promise<void> {
    await this.stopEngine();
    this.place = place;
    this.running = await startEngine(this.engineOptions);
  }

  async restartAfterKill(): Promise<void> {
    this.killed = true;
    await this.restart().finally(() => (this.killed = false));
  }

  async stopEngine(): Promise<void> {
    this.callers.abort();
    this.callers = new AbortController();
    if (this.running) await this.callBackend(() => this.engine.stop(0));
  }

  /** Lets one more snapshot be taken, and refuses the later ones until the returned function is called. */
  failSecondSnapshot(): () => Promise<void> {
    this.snapshotsLeft = 1;
    return () => Promise.resolve((this.snapshotsLeft = undefined));
  }

  private rationsSnapshots(): Replacement {
    return wrap(Snapshots, (inner) => ({
      createSnapshot: (volume, spec, call) =>
        this.snapshotsLeft !== undefined && this.snapshotsLeft-- <= 0
          ? Promise.reject(new NoSpace('The kit has made this snapshot fail.'))
          : inner.createSnapshot(volume, spec, call),
    }));
  }

  private stopsSoonAfterKill(): Replacement {
    return wrap(Lifecycle, (inner) => ({
      stop: async () => {
        const stopped = Promise.resolve(inner.stop?.());
        if (!this.killed) return stopped;
        await withTimeout(STOP_AFTER_KILL_MS, undefined, (signal) => abortable(stopped, signal)).catch(() => undefined);
      },
    }));
  }
}

/**
 * The engine reads a whole volume before it believes a blank mark from the store, in case the store was restored from a
 * backup. The kit's never is, and its volumes may have whole GiB. `trait/zeros` samples them instead.
 */
const TRUSTS_BLANK_MARKS = wrap(VolumeManager, (inner) => ({
  async get(ref, call) {
    const volume = await inner.get(ref, call);
    return volume && hasBlankMark(volume.labels) ? { ...volume, empty: true } : volume;
  },
}));
