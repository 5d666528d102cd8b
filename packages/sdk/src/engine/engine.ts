import type { Parts } from '../backend/parts.js';
import { identityOf, joinCluster } from '../cluster/join.js';
import { nodesOf } from '../cluster/nodes.js';
import type { Finding } from '../contracts/abilities.js';
import { backgroundCall } from '../contracts/call.js';
import type { Fencer } from '../contracts/fencer.js';
import { JobRunner } from '../contracts/job-runner.js';
import type { KeyProviders } from '../contracts/key-provider.js';
import type { Service } from '../contracts/service.js';
import type { Store } from '../contracts/store.js';
import { type BackgroundTask, Supervisor } from '../contracts/supervisor.js';
import type { Token } from '../contracts/token.js';
import type { BackendTraits } from '../contracts/traits.js';
import type { Topology } from '../contracts/volume-manager.js';
import { InvalidArgument } from '../errors.js';
import { Events } from '../events.js';
import { Connectors } from '../host/connectors/connectors.js';
import { DataFolder } from '../host/data-folder.js';
import { Executor } from '../host/executor.js';
import { Machine } from '../host/machine.js';
import { Fencing } from '../ledger/fencing.js';
import { Ledger } from '../ledger/ledger.js';
import { Logger } from '../log.js';
import { abortable, withTimeout } from '../util/time.js';
import type { Health, Holds, Jobs, Mounts, Nodes, OperationStatus, ProbeEndpoint } from './api.js';
import { type Assembly, type BackendOptions, assemble } from './assembly.js';
import type { Controller } from './controller/table.js';
import type { Core } from './core.js';
import { checkConnectors } from './diagnosis.js';
import { checkDriverName, driverName } from './driver-name.js';
import { VolumeKeys } from './encryption/keys.js';
import { logEvents } from './event-log.js';
import { holdsOf } from './holds.js';
import { jobsOf } from './jobs/jobs.js';
import { JobTracker } from './jobs/tracker.js';
import { JournalStorage } from './node/journal.js';
import { startNode } from './node/start.js';
import { OperationRunner } from './operations/runner.js';
import { delegated } from './remote/delegation.js';
import { TaskSupervisor } from './supervisor.js';
import type { TransferOptions } from './transfer/context.js';
import { Catalog } from './volumes/catalog.js';
import { Inventory } from './volumes/inventory.js';

/** How to start an engine. */
export interface EngineOptions extends BackendOptions, TransferOptions {
  /**
   * Where holds are kept. The embedded store guards one machine, so it is the default only for a `node`-scope back end.
   * A store that is passed in stays open after `stop`.
   */
  readonly store?: Store | 'embedded';
  /** The CSI driver's name, `NAME.hawser.dev` by default. PersistentVolumes have it, so it cannot change later. */
  readonly driverName?: string;
  /** Other CSI drivers, whose volumes and snapshots are to be served in place. The back end must know each of them. */
  readonly takeOver?: readonly string[];
  /** Reads the labels that the orchestrator has on this node, for such a driver that names nodes by labels of its own. */
  readonly nodeLabels?: (node: string, signal: AbortSignal) => Promise<Topology>;
  /** What the classes' `encryptionKMSID` may name. */
  readonly keyProviders?: KeyProviders;
  /** Published in this node's record. The caller serves it. */
  readonly probe?: ProbeEndpoint;
}

/** What a back end can do, from which a front end derives what it advertises. */
export interface Abilities {
  readonly snapshots: boolean;
  readonly cloning: boolean;
  readonly expansion: boolean;
  readonly statics: boolean;
  readonly pools: boolean;
  readonly grants: boolean;
  /** Whether it can say with which parameters a volume was made. If not, a transfer needs to be told. */
  readonly classes: boolean;
  /** What a fence reaches, if there is one. */
  readonly fencing: Fencer['reach'] | undefined;
}

/** A running back end, with every safety rule applied. This is what a front end serves. Outsiders only call it. */
export interface Engine {
  /** The back end's name. */
  readonly name: string;
  /** The CSI driver's name. */
  readonly driverName: string;
  /** The other CSI drivers that it stands in for. */
  readonly takenOver: readonly string[];
  readonly scope: 'cluster' | 'node';
  readonly traits: BackendTraits;
  readonly abilities: Abilities;
  readonly machine: Machine;
  /** Absent in the `node` role. */
  readonly controller: Controller | undefined;
  /** Absent in the `controller` role. */
  readonly mounts: Mounts | undefined;
  readonly holds: Holds;
  readonly nodes: Nodes;
  readonly jobs: Jobs;
  readonly store: Store;
  readonly events: Events;
  readonly log: Logger;
  /** Runs the halves of a service that this process's role has, until the engine stops. */
  register(service: Service): void;
  /** The operations under way. */
  operations(): OperationStatus[];
  /** Answers at once, from memory. */
  health(): Health;
  /** What this process lacks, without which it can serve no volume. See `Diagnostics.checkSetup`. */
  setupFailures(signal: AbortSignal): Promise<readonly Finding[]>;
  /** Runs `work` until the engine stops. If it throws, it is restarted after a back-off, and shows in `health`. */
  supervise(name: string, work: (signal: AbortSignal) => Promise<void>): BackgroundTask;
  /** What a token stands for: a contract such as `NodeInventory`, one of the sdk's services, or a class of the back end. */
  resolve<T>(token: Token<T>): T;
  /** Lets operations under way finish, for up to `graceMs`, and then stops. Mounted volumes are not disturbed. */
  stop(graceMs?: number): Promise<void>;
}

const START_MS = 30_000;

/** Kubernetes kills a pod 30 seconds after it asked it to stop. */
const GRACE_MS = 20_000;

/** Builds a back end and starts the engine on it. */
export async function startEngine(options: EngineOptions): Promise<Engine> {
  const assembly = assemble(options, typeof options.store === 'object' ? options.store : undefined);
  const { container, parts } = assembly;
  const { driverName: name = driverName(parts.name), takeOver = [] } = options;
  for (const one of [name, ...takeOver]) checkDriverName(one);
  if (takeOver.includes(name))
    throw new InvalidArgument(`${name} cannot be both this driver's name and taken over. Choose one.`);
  if (options.store === undefined && parts.scope === 'cluster') {
    throw new InvalidArgument(
      `Any node can reach the volumes of the ${parts.name} back end, so they need a store that all nodes share. Choose ` +
        '"kubernetes" or etcd, or "embedded" if this is the only machine that will ever use them.',
    );
  }
  const core = coreOf(assembly, options);
  const { log, machine, store } = core;
  const [folder, supervisor] = [container.get(DataFolder), container.get(TaskSupervisor)];
  let started = false;

  const shutDown = async (graceMs: number): Promise<void> => {
    await core.operations.drain(graceMs);
    await supervisor.stop();
    try {
      if (started) await parts.lifecycle?.stop?.();
    } finally {
      await core.jobs.close();
      await folder.close();
    }
  };

  try {
    const embedded = typeof options.store !== 'object';
    const unused = machine.role === 'controller' && !embedded;
    await folder.open(unused ? 'unused' : embedded && machine.role !== 'all' ? 'shared' : 'alone');
    core.supervisor.run('watching the state file', async (signal) => folder.watch?.(signal));
    core.jobs.open(store);
    await withTimeout(START_MS, undefined, (signal) =>
      abortable(Promise.resolve(parts.lifecycle?.start?.(backgroundCall(log, signal))), signal),
    );
    started = true;
    const identity = identityOf(core, container.get(JournalStorage), options);
    const node = machine.role === 'controller' ? undefined : await startNode(core, container, identity.channels);
    const { controller, register } = joinCluster(core, identity, node?.work, options);
    parts.services.forEach(register);
    let stopped: Promise<void> | undefined;
    return {
      name: parts.name,
      driverName: name,
      takenOver: core.catalog.foreign.drivers,
      scope: parts.scope,
      traits: parts.traits,
      abilities: abilitiesOf(parts),
      machine,
      controller: machine.role === 'node' ? undefined : controller,
      mounts: node?.mounts,
      holds: holdsOf(core),
      nodes: nodesOf(core),
      jobs: jobsOf(core),
      store,
      events: core.events,
      log,
      register,
      operations: () => core.operations.statuses(),
      health: () => ({ tasks: supervisor.failing(), state: folder.problem, volumes: node?.monitor.volumes() ?? [] }),
      setupFailures: async (signal) => {
        const call = backgroundCall(log, signal);
        const findings = [
          ...(await checkConnectors(parts.traits, container.get, call)),
          ...((await parts.diagnostics?.checkSetup?.(call)) ?? []),
        ];
        return findings.filter(({ status }) => status === 'failure');
      },
      supervise: (name, work) => core.supervisor.run(name, work),
      resolve: container.get,
      stop: (graceMs = GRACE_MS) => (stopped ??= shutDown(graceMs)),
    };
  } catch (error) {
    await shutDown(0);
    throw error;
  }
}

function coreOf({ container, parts, store: openStore }: Assembly, options: EngineOptions): Core {
  const [log, machine, supervisor] = [container.get(Logger), container.get(Machine), container.get(Supervisor)];
  const store = openStore();
  const lacksCredentials = parts.traits.credentials === 'controller' && machine.role === 'node' && store.shared;
  const backend = lacksCredentials ? delegated(parts, { machine, store, supervisor }) : parts;
  const connectors = parts.traits.connectors?.length ? container.get(Connectors) : undefined;
  const events = new Events(log);
  logEvents(events, log);
  const ledger = new Ledger(store, events, backend.fencer?.reach);
  const catalog = new Catalog(backend, machine.node, [...new Set(options.takeOver)]);
  const foreignLabels = { keys: catalog.foreign.nodeLabels(), read: options.nodeLabels };
  return {
    backend,
    machine,
    catalog,
    inventory: new Inventory(backend.inventory, machine.node, backend.scope, connectors, foreignLabels),
    store,
    ledger,
    fencing: new Fencing(ledger, backend.fencer),
    keys: new VolumeKeys(options.keyProviders),
    operations: new OperationRunner(events, log),
    jobs: container.get(JobTracker),
    jobRunner: container.get(JobRunner),
    supervisor,
    executor: container.get(Executor),
    events,
    log,
  };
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
    classes: has('classes'),
    fencing: parts.fencer?.reach,
  };
}
