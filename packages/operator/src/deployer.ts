import { isDeepStrictEqual } from 'node:util';
import { Conflict, type KubeClient, type KubeObject, type Stored } from '@hawser/kube';
import {
  PODS,
  type Pod,
  type Role,
  VOLUMES,
  type ConditionState,
  isDeleting,
  isServedBy,
  setFinalizer,
  withConditions,
} from '@hawser/kube-controllers/internal';
import { InvalidArgument, messageOf } from '@hawser/sdk';
import { createInitialFiles } from './backend-config.js';
import { driverNameOf, foreignCsiDriverError, isOwnCsiDriver, nameTakenError, rivalOf } from './driver-name.js';
import type { Driver } from './driver-pods.js';
import {
  BACKENDS,
  CSI_DRIVERS,
  type CsiDriver,
  DAEMON_SETS,
  DEPLOYMENTS,
  DISRUPTION_BUDGETS,
  type Deployment,
  type Node,
  type StorageBackend,
} from './kinds.js';
import {
  chooseNodePort,
  controllerBudget,
  controllerDeployment,
  csiDriver,
  isSameRevision,
  nodeDaemonSet,
  workloadName,
} from './manifests.js';
import { findPodFailure } from './pod-failure.js';
import { controllerReadiness, failoverReadiness, nodeReadiness } from './readiness.js';
import { isReplacementStuck } from './redundancy.js';
import type { Settings } from './settings.js';
import { beingGivenBack, refuseTakenNames } from './takeover.js';

const FINALIZER = 'hawser.dev/volumes';
/** For what no watch reports: the last PV going, a pod's reason for not being ready, and time passing. */
const RECHECK_MS = 5000;

type Backend = Stored<StorageBackend>;
type Status = NonNullable<StorageBackend['status']>;
/** By the condition's type. `undefined` removes a condition. */
type States = Record<string, ConditionState | undefined>;

export interface DeployerContext {
  readonly client: KubeClient;
  readonly namespace: string;
  /** Throws while the settings are wrong. */
  settings(): Settings;
  pods(backend: string, role: Role): Stored<Pod>[];
  nodes(): Node[];
  serviceAccount(name: string): KubeObject | undefined;
  /** Absent if the operator runs outside the cluster. */
  ownPod(): Stored<Pod> | undefined;
  requeueAfter(backend: string, ms: number): void;
}

/** Makes one StorageBackend's workloads match it. Runs must not overlap, because they allocate node ports and driver names. */
export class Deployer {
  constructor(private readonly context: DeployerContext) {}

  async reconcile(name: string, signal: AbortSignal): Promise<void> {
    const { client, namespace } = this.context;
    const all = await client.list(BACKENDS, {}, signal);
    const backend = all.find(({ metadata }) => metadata.name === name);
    if (!backend || (isDeleting(backend) && !backend.metadata.finalizers?.includes(FINALIZER))) return;
    const rival = rivalOf(backend, all);
    // It never ran, so the volumes of that name are not its own.
    if (isDeleting(backend) && rival !== undefined) return this.remove(backend, signal);
    // A deleted back end is kept running until its volumes are gone.
    const givingBack = beingGivenBack(backend, this.context.pods(name, 'node'));
    const volumes = isDeleting(backend) ? await this.volumesOf(backend, givingBack, signal) : undefined;
    if (volumes?.length === 0) return this.remove(backend, signal);
    try {
      if (rival !== undefined) throw nameTakenError(backend, rival);
      refuseTakenNames(backend, all);
      await this.ownCsiDriver(backend, signal);
      await setFinalizer(client, BACKENDS, backend, { name: FINALIZER, present: true }, signal);
      await this.reserveDriverNames(backend, givingBack, signal);
      await this.replaceLockedOutPods(name, signal);
      const driver = {
        backend,
        namespace,
        settings: this.context.settings(),
        nodePort: chooseNodePort(backend, all),
        givingBack,
      };
      const { states, status } = await this.deploy(driver, signal);
      if (volumes) states.Ready = volumesRemain(volumes);
      await this.report(backend, states, status, signal);
      if (!states.Ready?.ok) this.context.requeueAfter(name, RECHECK_MS);
    } catch (error) {
      if (error instanceof Conflict) throw error;
      const reason = error instanceof InvalidArgument ? 'Invalid' : 'DeployFailed';
      await this.report(backend, { Ready: { ok: false, reason, message: messageOf(error) } }, {}, signal);
      throw error;
    }
  }

  /** Nodes are updated only once the new controller runs, which shows that the image, package and config work. */
  private async deploy(driver: Driver, signal: AbortSignal): Promise<{ states: States; status: Status }> {
    const { client, namespace } = this.context;
    const { backend, settings, nodePort } = driver;
    const { name } = backend.metadata;
    const failureOf = (role: Role) => () => findPodFailure(client, this.context.pods(name, role), signal);
    const wanted = nodeDaemonSet(driver);
    await createInitialFiles(client, backend, namespace, signal);
    const controller = await controllerReadiness(await this.deployControllers(driver, signal), failureOf('controller'));

    let daemonSet = await client.get(DAEMON_SETS, { name: workloadName(name, 'node'), namespace }, signal);
    const isNodeSpecSafe = controller.ok || isSameRevision(wanted, daemonSet);
    if (isNodeSpecSafe) {
      await this.syncCsiDriver(backend, signal);
      daemonSet = await client.apply(DAEMON_SETS, wanted, signal);
    } else if (daemonSet?.metadata.ownerReferences) {
      // An older operator made the StorageBackend the owner. Applying drops that, but must wait for the controller.
      await client.patch(DAEMON_SETS, daemonSet.metadata, { metadata: { ownerReferences: null } }, signal);
    }
    const nodes = daemonSet
      ? await nodeReadiness(daemonSet, driver.givingBack, failureOf('node'))
      : { ok: false, reason: 'WaitingForController', message: 'Node pods are deployed once the controller runs.' };
    const running = { ok: true, reason: 'Running', message: 'The driver is running.' };
    const controllers = this.context.pods(name, 'controller');
    return {
      states: {
        Ready: [controller, nodes].find(({ ok }) => !ok) ?? running,
        ControllerReady: controller,
        NodesReady: nodes,
        FailoverReady: await failoverReadiness(backend.status?.driver, controllers, failureOf('controller')),
      },
      status: { nodePort, ...(isNodeSpecSafe && backend.spec.flex && { flexDir: settings.flexDir }) },
    };
  }

  private async deployControllers(driver: Driver, signal: AbortSignal): Promise<Deployment> {
    const { client } = this.context;
    const { name } = driver.backend.metadata;
    const pods = this.context.pods(name, 'controller');
    const deployment = await client.apply(
      DEPLOYMENTS,
      controllerDeployment(driver, this.context.nodes(), pods),
      signal,
    );
    const isStuck = isReplacementStuck(deployment, pods, Date.now());
    await client.apply(DISRUPTION_BUDGETS, controllerBudget(driver, isStuck, this.context.ownPod()), signal);
    if (deployment.status?.unavailableReplicas && !isStuck) this.context.requeueAfter(name, RECHECK_MS);
    return deployment;
  }

  /**
   * A pod's token is bound to the uid of its service account. So once the account is made again, as by `helm uninstall`
   * and `helm install`, the API server refuses every pod from before.
   */
  private async replaceLockedOutPods(backend: string, signal: AbortSignal): Promise<void> {
    const bornAt = (object: KubeObject | undefined): number => Date.parse(object?.metadata?.creationTimestamp ?? '');
    for (const pod of [...this.context.pods(backend, 'controller'), ...this.context.pods(backend, 'node')]) {
      const { name, namespace, uid } = pod.metadata;
      const account = this.context.serviceAccount(pod.spec?.serviceAccountName ?? '');
      if (bornAt(pod) < bornAt(account) && !isDeleting(pod))
        await this.context.client.delete(PODS, { name, namespace, uid }, signal);
    }
  }

  /** Before any pod runs, so that a back end with the same name is refused whenever it comes. */
  private async reserveDriverNames(
    { metadata, spec, status }: Backend,
    givingBack: readonly string[],
    signal: AbortSignal,
  ): Promise<void> {
    const { driverName = status?.driverName } = spec;
    const takeOver = [...(spec.takeOver ?? []), ...givingBack].sort();
    if (isDeepStrictEqual([driverName, takeOver], [status?.driverName, status?.takeOver ?? []])) return;
    const reserved = { driverName, takeOver: takeOver.length > 0 ? takeOver : null };
    await this.context.client.patchStatus(BACKENDS, metadata, { status: reserved }, signal);
  }

  /** The CSIDriver of the back end's driver name, if there is one. Throws if it is somebody else's. */
  private async ownCsiDriver(backend: Backend, signal: AbortSignal): Promise<Stored<CsiDriver> | undefined> {
    const present = await this.context.client.get(CSI_DRIVERS, { name: driverNameOf(backend) }, signal);
    if (present && !isOwnCsiDriver(backend, present)) throw foreignCsiDriverError(backend);
    return present;
  }

  /** Creates, replaces or deletes the CSIDriver object. */
  private async syncCsiDriver(backend: Backend, signal: AbortSignal): Promise<void> {
    const { client } = this.context;
    const capabilities = backend.status?.driver;
    const present = await this.ownCsiDriver(backend, signal);
    // attachRequired cannot be changed in place.
    const outdated = capabilities !== undefined && present?.spec.attachRequired !== capabilities.grants;
    if (present && (outdated || !backend.spec.csi)) await client.delete(CSI_DRIVERS, present.metadata, signal);
    if (!capabilities || !backend.spec.csi) return;
    // Applying would take over one that somebody has just made.
    await client[outdated ? 'create' : 'apply'](CSI_DRIVERS, csiDriver(backend, capabilities), signal);
  }

  private async volumesOf(backend: Backend, givingBack: readonly string[], signal: AbortSignal): Promise<string[]> {
    const takenOver = [
      ...(backend.status?.takeOver?.filter((driver) => backend.spec.takeOver?.includes(driver)) ?? []),
      ...givingBack,
    ];
    const names = { name: backend.metadata.name, driverName: driverNameOf(backend), takenOver };
    const volumes = await this.context.client.list(
      VOLUMES,
      {},
      signal,
      (volume) => isServedBy(names, volume) || takenOver.includes(volume.spec?.csi?.driver ?? ''),
    );
    return volumes.map(({ metadata }) => metadata.name);
  }

  private async remove(backend: Backend, signal: AbortSignal): Promise<void> {
    const { client, namespace } = this.context;
    const { name } = backend.metadata;
    const controller = { name: workloadName(name, 'controller'), namespace };
    await client.delete(DEPLOYMENTS, controller, signal);
    await client.delete(DISRUPTION_BUDGETS, controller, signal);
    await client.delete(DAEMON_SETS, { name: workloadName(name, 'node'), namespace }, signal);
    const present = await client.get(CSI_DRIVERS, { name: driverNameOf(backend) }, signal);
    if (present && isOwnCsiDriver(backend, present)) await client.delete(CSI_DRIVERS, present.metadata, signal);
    await setFinalizer(client, BACKENDS, backend, { name: FINALIZER, present: false }, signal);
  }

  private async report(backend: Backend, states: States, more: Status, signal: AbortSignal): Promise<void> {
    const present = Object.entries(states).flatMap(([type, state]) => (state ? [[type, state] as const] : []));
    const conditions = withConditions(backend, Object.fromEntries(present));
    const status = { ...more, conditions: conditions.filter(({ type }) => !(type in states) || states[type]) };
    if (isDeepStrictEqual({ ...backend.status, ...status }, backend.status)) return;
    await this.context.client.patchStatus(BACKENDS, backend.metadata, { status }, signal);
  }
}

function volumesRemain(volumes: readonly string[]): ConditionState {
  const some = volumes.slice(0, 3).join(', ');
  const message = `The driver stays until its PersistentVolumes are deleted. ${volumes.length} left: ${some}`;
  return { ok: false, reason: 'VolumesRemain', message };
}
