import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join, resolve } from 'node:path';
import { z } from 'zod';
import { Container } from '../backend/container.js';
import type { Backend } from '../backend/define.js';
import { type Parts, buildParts, checkDefinition } from '../backend/parts.js';
import type { Replacement } from '../backend/replacements.js';
import { parseSettings } from '../backend/settings.js';
import { JobRunner } from '../contracts/job-runner.js';
import type { Store } from '../contracts/store.js';
import { Supervisor } from '../contracts/supervisor.js';
import { InvalidArgument } from '../errors.js';
import { BlockDevices, SysfsBlockDevices } from '../host/block-devices.js';
import { Connectors } from '../host/connectors/connectors.js';
import { HostConnectors } from '../host/connectors/host-connectors.js';
import { DataFolder, LockedDataFolder } from '../host/data-folder.js';
import { Executor, ProcessExecutor } from '../host/executor.js';
import { FilesystemTools, Filesystems } from '../host/filesystems.js';
import { Freezer, GuardedFreezer } from '../host/freezer.js';
import { Helpers, ProcessHelpers } from '../host/helpers.js';
import { CgroupIoController, IoController } from '../host/io-limits.js';
import { LoopDevices, Losetup } from '../host/loop-devices.js';
import { Cryptsetup, Luks } from '../host/luks.js';
import { Machine, type Role } from '../host/machine.js';
import { KernelMounter, Mounter } from '../host/mounter.js';
import { StateDir } from '../host/state-dir.js';
import { LockedTemporaryMounts, TemporaryMounts } from '../host/temporary-mounts.js';
import { Logger, createLogger } from '../log.js';
import { EmbeddedStore } from '../store/embedded-store.js';
import { JobTracker } from './jobs/tracker.js';
import { DatabaseJournalStorage, JournalStorage } from './node/journal.js';
import { completionsOf } from './remote/completion.js';
import { TaskSupervisor } from './supervisor.js';

/** What it takes to build a back end's classes. */
export interface BackendOptions {
  readonly backend: Backend;
  /** Checked against the back end's `config` schema. */
  readonly config?: Readonly<Record<string, unknown>>;
  /** Hawser keeps its own files in `engine/NAME` below it, and the back end gets `backends/NAME`. */
  readonly dataDir: string;
  /** The machine's host name by default. */
  readonly node?: string;
  /** `all` by default. */
  readonly role?: Role;
  readonly log?: Logger;
  /** Parts to replace or wrap. */
  readonly replacements?: readonly Replacement[];
}

export interface Assembly {
  readonly container: Container;
  readonly parts: Parts;
  /** The embedded one is opened only when it is asked for. */
  readonly store: () => Store;
}

/** Gives the back end its container, with the host's services in it, and builds its classes. Nothing is written. */
export function assemble(options: BackendOptions, given?: Store): Assembly {
  const { backend, role = 'all', node = hostname().toLowerCase() } = options;
  checkDefinition(backend);
  if (!/^\w[\w.:@-]{0,252}$/.test(node)) {
    throw new InvalidArgument(`"${node}" cannot name a node. Use letters, digits, dots and hyphens.`);
  }
  const config = parseSettings(backend.config ?? z.object({}), options.config ?? {}, `${backend.name} setting`);
  const dataDir = resolve(options.dataDir);

  const container = new Container(config, options.replacements ?? []);
  container.provide(Logger, () => options.log ?? createLogger());
  container.provide(StateDir, () => ({ path: join(dataDir, 'engine', backend.name) }));
  container.provide(Machine, () => ({
    node,
    role,
    bootId: readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim(),
    dataDir: join(dataDir, 'backends', backend.name),
    privileged: process.geteuid?.() === 0,
  }));
  container.provide(JobTracker, () => new JobTracker(container.get(Machine), backend.scope));
  container.provide(JobRunner, () => container.get(JobTracker));
  container.implement(Supervisor, TaskSupervisor);
  container.implement(Executor, ProcessExecutor);
  container.implement(Mounter, KernelMounter);
  container.implement(TemporaryMounts, LockedTemporaryMounts);
  container.implement(BlockDevices, SysfsBlockDevices);
  container.implement(LoopDevices, Losetup);
  container.implement(Filesystems, FilesystemTools);
  container.implement(Helpers, ProcessHelpers);
  container.implement(Connectors, HostConnectors);
  container.implement(Freezer, GuardedFreezer);
  container.implement(Luks, Cryptsetup);
  container.implement(IoController, CgroupIoController);
  container.implement(DataFolder, LockedDataFolder);
  container.implement(JournalStorage, DatabaseJournalStorage);
  const store = (): Store => given ?? container.get(EmbeddedStore);
  return { container, store, parts: buildParts(backend, container, completionsOf(backend, container, store)) };
}
