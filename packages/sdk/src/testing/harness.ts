import { randomBytes } from 'node:crypto';
import { mkdir, realpath, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { replace } from '../backend/replacements.js';
import { type Call, type Secrets, backgroundCall } from '../contracts/call.js';
import { type Plan, VolumeManager } from '../contracts/volume-manager.js';
import type { Caller, Mounts } from '../engine/api.js';
import type { Controller } from '../engine/controller/table.js';
import { readClass, readFsType } from '../engine/volumes/class-parameters.js';
import { type Engine, startEngine } from '../engine/engine.js';
import { DEFAULT_TIMEOUT_MS } from '../engine/operations/operation.js';
import { Refused } from '../errors.js';
import { Executor } from '../host/executor.js';
import { Mounter } from '../host/mounter.js';
import { hasPrivilege } from '../host/privileges.js';
import { createLogger } from '../log.js';
import { abortable, withTimeout } from '../util/time.js';
import { ensure } from './assertions.js';
import { InterruptingExecutor } from './interrupting-executor.js';
import type { ConformanceOptions } from './options.js';

export const MIB = 2 ** 20;

/** A real engine on the back end, with a store and a data folder of its own. */
export class Harness {
  /** The StorageClass's parameters, parsed by the back end's schema. */
  readonly parameters: unknown;
  readonly fsType: string | undefined;
  readonly plan: Plan;
  readonly size: number;
  /** Leaks that were reported and could not be removed. They must not fail every later check too. */
  readonly unremovableLeaks = new Set<string>();
  private callers = new AbortController();

  private constructor(
    readonly options: ConformanceOptions,
    /** The name of everything that this run makes starts with it, and no other name does. */
    readonly prefix: string,
    readonly folder: string,
    readonly privileged: boolean,
    readonly executor: InterruptingExecutor,
    public engine: Engine,
  ) {
    const { parameters, fsType } = readClass(options.parameters ?? {}, options.backend.parameters);
    this.parameters = parameters;
    this.fsType = fsType ?? readFsType(options.fsType);
    this.plan = this.volumes.plan(parameters, this.fsType);
    this.size = Math.ceil((options.size ?? 32 * MIB) / MIB) * MIB;
  }

  static async start(options: ConformanceOptions): Promise<Harness> {
    const prefix = `kit-${randomBytes(4).toString('hex')}`;
    const folder = join(await realpath(options.tempDir ?? tmpdir()), `hawser-${prefix}`);
    const executor = new InterruptingExecutor();
    await mkdir(folder, 0o700);
    let engine: Engine | undefined;
    try {
      engine = await startKitEngine(options, folder, executor);
      return new Harness(options, prefix, folder, options.privileged ?? mayMount(), executor, engine);
    } catch (error) {
      await engine?.stop();
      await rm(folder, { recursive: true });
      throw error;
    }
  }

  get volumes(): VolumeManager {
    return this.engine.resolve(VolumeManager);
  }

  get controller(): Controller {
    ensure(this.engine.controller, 'The engine has no controller.');
    return this.engine.controller;
  }

  get mounts(): Mounts {
    ensure(this.engine.mounts, 'The engine has no node.');
    return this.engine.mounts;
  }

  get caller(): Caller {
    return { ...this.callerWithoutSecrets, secrets: this.options.secrets };
  }

  /** For the calls that get no secrets in a cluster. */
  get callerWithoutSecrets(): Caller {
    return { timeoutMs: this.options.timeoutMs, signal: this.callers.signal };
  }

  /** Calls the back end directly, for faults that the engine would hide. */
  callBackend<T>(work: (call: Call) => Promise<T>, secrets: Secrets = this.options.secrets ?? {}): Promise<T> {
    return withTimeout(this.options.timeoutMs ?? DEFAULT_TIMEOUT_MS, undefined, (signal) =>
      abortable(Promise.resolve(work({ ...backgroundCall(this.engine.log, signal), secrets })), signal),
    );
  }

  /** Collects everything that a listing yields. */
  list<T>(listing: (call: Call) => AsyncIterable<T>): Promise<T[]> {
    return this.callBackend(async (call) => {
      const items = [];
      for await (const item of listing(call)) items.push(item);
      return items;
    }, {});
  }

  /** Restarts the engine, with new instances of the back end's classes, so that in-memory state is lost. */
  async restart(): Promise<void> {
    await this.stopEngine();
    this.engine = await startKitEngine(this.options, this.folder, this.executor);
  }

  async stop(): Promise<void> {
    const mounted = this.engine.resolve(Mounter).table().all();
    await this.stopEngine();
    // Removing the folder would also delete the files of whatever is still mounted in it.
    const leftover = mounted.find(({ path }) => path.startsWith(`${this.folder}/`));
    if (leftover) throw new Refused(`${leftover.path} is still mounted. Unmount it, and then remove ${this.folder}.`);
    await rm(this.folder, { recursive: true, force: true });
  }

  private async stopEngine(): Promise<void> {
    this.callers.abort();
    this.callers = new AbortController();
    await this.callBackend(() => this.engine.stop(0));
  }
}

function startKitEngine(options: ConformanceOptions, folder: string, executor: InterruptingExecutor): Promise<Engine> {
  const { backend, config, log = createLogger('silent'), replacements = [] } = options;
  return startEngine({
    backend,
    config,
    log,
    dataDir: join(folder, 'data'),
    store: 'embedded',
    replacements: [...replacements, replace(Executor, executor)],
  });
}

/** Root in a container often lacks `CAP_SYS_ADMIN`. */
function mayMount(): boolean {
  return process.geteuid?.() === 0 && hasPrivilege('CAP_SYS_ADMIN');
}
