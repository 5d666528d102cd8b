import { dirname, join } from 'node:path';
import type { Container } from '../backend/container.js';
import type { Token } from '../backend/inject.js';
import type { Parts } from '../backend/parts.js';
import { joinCluster } from '../cluster/join.js';
import { backgroundCall } from '../contracts/call.js';
import type { Fencer } from '../contracts/fencer.js';
import type { Service } from '../contracts/service.js';
import type { Store } from '../contracts/store.js';
import { InvalidArgument } from '../errors.js';
import { Events } from '../events.js';
import { BlockDevices } from '../host/block-devices.js';
import { DataFolder } from '../host/data-folder.js';
import { Executor } from '../host/executor.js';
import { Filesystems } from '../host/filesystems.js';
import { Freezer } from '../host/freezer.js';
import { LoopDevices } from '../host/loop-devices.js';
import { Machine } from '../host/machine.js';
import { Mounter } from '../host/mounter.js';
import { StateDir } from '../host/state-dir.js';
import { Fencing } from '../ledger/fencing.js';
import { Ledger } from '../ledger/ledger.js';
import { Logger } from '../log.js';
import { EmbeddedStore } from '../store/embedded-store.js';
import { abortable, withTimeout } from '../time.js';
import type { Controller, Health, Holds, Mounts, Nodes, OperationStatus } from './api.js';
import { type BackendOptions, assemble } from './assembly.js';
import { Background } from './background.js';
import { Catalog } from './catalog.js';
import type { Core } from './core.js';
import { logEvents } from './event-log.js';
import { holdsOf } from './holds.js';
import { Inventory } from './inventory.js';
import { VolumeHealth } from './node/health.js';
import { Janitor } from './node/janitor.js';
import { Monitor } from './node/monitor.js';
import { NodeMounts } from './node/node-mounts.js';
import { NoteStorage, Notebook } from './node/notebook.js';
import { Operations } from './operations.js';

/** How to start an engine. */
export interface EngineOptions extends BackendOptions {
  /**
   * Where holds are kept. The embedded store guards one machine, so it is the default only for a `node`-scope back end.
   * A store that is passed in stays open after `stop`.
   */
  readonly store?: Store | 'embedded';
}

/** What a back end can do, from which a front end derives what it advertises. */
export interface Abilities {
  readonly snapshots: boolean;
  readonly cloning: boolean;
  readonly expansion: boolean;
  readonly statics: boolean;
  readonly pools: boolean;
  readonly grants: boolean;
  /** What a fence reaches, if there is one. */
  readonly fencing: Fencer['reach'] | undefined;
}

/** A running back end, with every safety rule applied. This is what a front end serves. */
export interface Engine {
  /** The back end's name. */
  readonly name: string;
  readonly scope: 'cluster' | 'node';
  readonly abilities: Abilities;
  readonly machine: Machine;
  /** Absent in the `node` role. */
  readonly controller: Controller | undefined;
  /** Absent in the `controller` role. */
  readonly mounts: Mounts | undefined;
  readonly holds: Holds;
  readonly nodes: Nodes;
  readonly store: Store;
  readonly events: Events;
  readonly log: Logger;
  /** Runs the halves of a service that this process's role has, until the engine stops. */
  register(service: Service): void;
  /** The operations under way. */
  operations(): OperationStatus[];
  /** Answers at once, from memory. */
  health(): Health;
  /** Runs `work` until the engine stops. If it throws, it is restarted after a back-off, and shows in `health`. */
  supervise(name: string, work: (signal: AbortSignal) => Promise<void>): void;
  /** The instance that the back end's container has for a token. */
  resolve<T>(token: Token<T>): T;
  /** Lets operations under way finish, for up to `graceMs`, and then lets go. Mounted volumes are not disturbed. */
  stop(graceMs?: number): Promise<void>;
}

const START_MS = 30_000;

/** Kubernetes kills a pod 30 seconds after it asked it to stop. */
const GRACE_MS = 20_000;

/** Builds a back end and starts the engine on it. */
export async function startEngine(options: EngineOptions): Promise<Engine> {
  const { container, parts } = assemble(options);
  if (options.store === undefined && parts.scope === 'cluster') {
    throw new InvalidArgument(
      `Any node can reach the volumes of the ${parts.name} back end, so they need a store that all nodes share. Choose ` +
        '"kubernetes" or etcd, or "embedded" if this is the only machine that will ever use them.',
    );
  }
  const [log, machine, folder] = [container.get(Logger), container.get(Machine), container.get(DataFolder)];
  const store = typeof options.store === 'object' ? options.store : container.get(EmbeddedStore);
  const events = new Events(log);
  logEvents(events, log);
  const core = coreOf(parts, machine, store, events, log);
  const background = new Background(log);
  let started = false;

  const shutDown = async (graceMs: number): Promise<void> => {
    await core.operations.drain(graceMs);
    await background.stop();
    try {
      if (started) await parts.lifecycle?.stop?.();
    } finally {
      await folder.close();
    }
  };

  try {
    const embedded = typeof options.store !== 'object';
    const unused = machine.role === 'controller' && !embedded;
    await folder.open(unused ? 'unused' : embedded && machine.role !== 'all' ? 'shared' : 'alone');
    background.run('watching the state file', async (signal) => folder.watch?.(signal));
    await withTimeout(START_MS, undefined, (signal) =>
      abortable(Promise.resolve(parts.lifecycle?.start?.(backgroundCall(log, signal))), signal),
    );
    started = true;
    const node = machine.role === 'controller' ? undefined : await startNode(core, container, background);
    const context = { ...core, store, events, background, executor: container.get(Executor) };
    const { controller, nodes, register } = joinCluster(context, container.get(NoteStorage));
    parts.services.forEach(register);
    let stopped: Promise<void> | undefined;
    return {
      name: parts.name,
      scope: parts.scope,
      abilities: abilitiesOf(parts),
      machine,
      controller: machine.role === 'node' ? undefined : controller,
      mounts: node?.mounts,
      holds: holdsOf(core),
      nodes,
      store,
      events,
      log,
      register,
      operations: () => core.operations.statuses(),
      health: () => ({ tasks: background.failing(), state: folder.problem, volumes: node?.monitor.volumes() ?? [] }),
      supervise: (name, work) => background.run(name, work),
      resolve: (token) => container.get(token),
      stop: (graceMs = GRACE_MS) => (stopped ??= shutDown(graceMs)),
    };
  } catch (error) {
    await shutDown(0);
    throw error;
  }
}

function coreOf(backend: Parts, machine: Machine, store: Store, events: Events, log: Logger): Core {
  const ledger = new Ledger(store, events, backend.fencer?.reach);
  return {
    backend,
    machine,
    catalog: new Catalog(backend, machine.node),
    inventory: new Inventory(backend.inventory, machine.node, backend.scope),
    ledger,
    fencing: new Fencing(ledger, backend.fencer),
    operations: new Operations(events, log),
    log,
  };
}

async function startNode(
  core: Core,
  container: Container,
  background: Background,
): Promise<{ mounts: Mounts; monitor: Monitor }> {
  const { machine, log } = core;
  const [mounter, state] = [container.get(Mounter), container.get(StateDir)];
  const reused = container.get(DataFolder).reused === true;
  const host = {
    ...core,
    notebook: await Notebook.open(container.get(NoteStorage), machine.bootId, reused, log),
    mounter,
    devices: container.get(BlockDevices),
  };
  const resolved = async (folder: string): Promise<string> => dirname(await mounter.canonical(join(folder, 'x')));
  const node = {
    ...host,
    filesystems: container.get(Filesystems),
    loops: container.get(LoopDevices),
    executor: container.get(Executor),
    freezer: container.get(Freezer),
    health: new VolumeHealth(host),
    ownFolders: [await resolved(state.path), await resolved(machine.dataDir)],
    stagingDir: await resolved(join(state.path, 'mounts')),
  };
  await withTimeout(START_MS, undefined, (signal) => node.freezer.recover(backgroundCall(log, signal)));
  const janitor = new Janitor(node);
  const monitor = new Monitor(node, janitor);
  background.run('the janitor', (signal) => janitor.run(signal));
  background.run("the volumes' monitor", (signal) => monitor.run(signal));
  return { mounts: new NodeMounts(node, janitor, monitor), monitor };
}

function abilitiesOf(parts: Parts): Abilities {
  const has = (name: keyof Parts): boolean => parts[name] !== undefined;
  return {
    snapshots: has('snapshots'),
    cloning: has('cloning'),
    expansion: has('expansion'),
    statics: has('statics'),
    pools: has('pools'),
    grants: has('grants'),
    fencing: parts.fencer?.reach,
  };
}
