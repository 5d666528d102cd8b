import { randomBytes } from 'node:crypto';
import { mkdir, realpath, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { BackendTraits } from '../contracts/traits.js';
import type { Plan } from '../contracts/volume-manager.js';
import type { Controller } from '../engine/controller/table.js';
import { readClass, readFsType } from '../engine/volumes/class-parameters.js';
import { Refused } from '../errors.js';
import { Mounter } from '../host/mounter.js';
import { hasPrivilege } from '../host/privileges.js';
import { ensure } from './assertions.js';
import { interceptRequests } from './effects/http.js';
import { KitEngine } from './kit-engine.js';
import { MemoryStore } from './memory-store.js';
import type { ConformanceOptions } from './options.js';

export const MIB = 2 ** 20;

/** One run of the kit, and its main engine, which has a store and a data folder of its own. */
export class Harness extends KitEngine {
  readonly traits: BackendTraits;
  readonly privileged: boolean;
  readonly size: number;
  /** Leaks that were reported and could not be removed. They must not fail every later check too. */
  readonly unremovableLeaks: Set<string> = new Set();
  /** The keys of the kill points that several operations share, once one of them was killed there. */
  readonly killedReads: Set<string> = new Set();
  private readonly stopIntercepting = interceptRequests();

  private constructor(
    options: ConformanceOptions,
    /** The name of everything that this run makes starts with it, and no other name does. */
    readonly prefix: string,
    readonly folder: string,
    readonly store: MemoryStore,
  ) {
    super(options, join(folder, 'data'), { store: store.connect(false) });
    this.traits = options.backend.traits ?? {};
    this.privileged = options.privileged ?? mayMount();
    const { sizeStep = MIB } = this.traits;
    this.size = Math.ceil((options.size ?? 32 * MIB) / sizeStep) * sizeStep;
  }

  static async start(options: ConformanceOptions): Promise<Harness> {
    const prefix = `kit-${randomBytes(4).toString('hex')}`;
    const folder = join(await realpath(options.tempDir ?? tmpdir()), `hawser-${prefix}`);
    await mkdir(folder, 0o700);
    const harness = new Harness(options, prefix, folder, new MemoryStore());
    try {
      await harness.restart();
      harness.volumes.plan(harness.parameters, harness.fsType); // A class that is wrong ends the run here.
      return harness;
    } catch (error) {
      await harness.stopEngine().finally(harness.stopIntercepting);
      await rm(folder, { recursive: true });
      throw error;
    }
  }

  /** The StorageClass's parameters, parsed by the back end's schema. */
  get parameters(): unknown {
    return readClass(this.options.parameters ?? {}, this.options.backend.parameters).parameters;
  }

  get fsType(): string | undefined {
    const { parameters = {}, backend, fsType } = this.options;
    return readClass(parameters, backend.parameters).fsType ?? readFsType(fsType);
  }

  get plan(): Plan {
    return this.volumes.plan(this.parameters, this.fsType);
  }

  get controller(): Controller {
    ensure(this.engine.controller, 'The engine has no controller.');
    return this.engine.controller;
  }

  /** Whether a node may have so many volumes attached at once. */
  mayAttach(count: number): boolean {
    return count <= (this.traits.volumesPerNode ?? Infinity);
  }

  async stop(): Promise<void> {
    const mounted = this.engine.resolve(Mounter).table().all();
    await this.stopEngine().finally(this.stopIntercepting);
    // Removing the folder would also delete the files of whatever is still mounted in it.
    const leftover = mounted.find(({ path }) => path.startsWith(`${this.folder}/`));
    if (leftover) throw new Refused(`${leftover.path} is still mounted. Unmount it, and then remove ${this.folder}.`);
    await rm(this.folder, { recursive: true, force: true });
  }
}

/** Root in a container often lacks `CAP_SYS_ADMIN`. */
function mayMount(): boolean {
  return process.geteuid?.() === 0 && hasPrivilege('CAP_SYS_ADMIN');
}
