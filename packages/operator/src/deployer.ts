import { isDeepStrictEqual } from 'node:util';
import { Conflict, type KubeClient, type Stored } from '@hawser/kube';
import {
  type Pod,
  VOLUMES,
  type ConditionState,
  isDeleting,
  isServedBy,
  setFinalizer,
  withConditions,
} from '@hawser/kube-controllers/internal';
import { InvalidArgument, messageOf } from '@hawser/sdk';
import { driverName } from '@hawser/sdk/engine';
import { createInitialFiles } from './backend-config.js';
import type { Driver, Role } from './driver-pods.js';
import { BACKENDS, CSI_DRIVERS, DAEMON_SETS, DEPLOYMENTS, type StorageBackend } from './kinds.js';
import {
  chooseNodePort,
  controllerDeployment,
  csiDriver,
  isSameRevision,
  nodeDaemonSet,
  workloadName,
} from './manifests.js';
import { controllerReadiness, nodeReadiness } from './readiness.js';
import type { Settings } from './settings.js';

const FINALIZER = 'hawser.dev/volumes';
const DELETION_CHECK_MS = 5000;

type Backend = Stored<StorageBackend>;
type Status = NonNullable<StorageBackend['status']>;

export interface DeployerContext {
  readonly client: KubeClient;
  readonly namespace: string;
  /** Throws while the settings are wrong. */
  settings(): Settings;
  pods(backend: string, role: Role): Pod[];
  requeueAfter(backend: string, ms: number): void;
}

/** Makes one StorageBackend's workloads match it. Runs must not overlap, because they allocate node ports. */
export class Deployer {
  constructor(private readonly context: DeployerContext) {}

  async reconcile(name: string, signal: AbortSignal): Promise<void> {
    const { client, namespace } = this.context;
    const all = await client.list(BACKENDS, {}, signal);
    const backend = all.find(({ metadata }) => metadata.name === name);
    if (!backend) return;
    if (isDeleting(backend)) return this.finalize(backend, signal);
    try {
      await setFinalizer(client, BACKENDS, backend, { name: FINALIZER, present: true }, signal);
      const driver = { backend, namespace, settings: this.context.settings(), nodePort: chooseNodePort(backend, all) };
      await this.deploy(driver, signal);
    } catch (error) {
      if (error instanceof Conflict) throw error;
      const reason = error instanceof InvalidArgument ? 'Invalid' : 'DeployFailed';
      await this.report(backend, { Ready: { ok: false, reason, message: messageOf(error) } }, {}, signal);
      throw error;
    }
  }

  /** Nodes are updated only once the new controller runs, which shows that the image, package and config work. */
  private async deploy(driver: Driver, signal: AbortSignal): Promise<void> {
    const { client, namespace } = this.context;
    const { backend, settings, nodePort } = driver;
    const { name } = backend.metadata;
    const wanted = nodeDaemonSet(driver);
    await createInitialFiles(client, backend, namespace, signal);
    const deployment = await client.apply(DEPLOYMENTS, controllerDeployment(driver), signal);
    const controller = controllerReadiness(deployment, this.context.pods(name, 'controller'));

    let daemonSet = await client.get(DAEMON_SETS, { name: workloadName(name, 'node'), namespace }, signal);
    const isNodeSpecSafe = controller.ok || isSameRevision(wanted, daemonSet);
    if (isNodeSpecSafe) {
      await this.syncCsiDriver(backend, signal);
      daemonSet = await client.apply(DAEMON_SETS, wanted, signal);
    }
    const nodes = daemonSet
      ? nodeReadiness(daemonSet, this.context.pods(name, 'node'))
      : { ok: false, reason: 'WaitingForController', message: 'Node pods are deployed once the controller runs.' };
    const running = { ok: true, reason: 'Running', message: 'The driver is running.' };
    await this.report(
      backend,
      { Ready: [controller, nodes].find(({ ok }) => !ok) ?? running, ControllerReady: controller, NodesReady: nodes },
      { nodePort, ...(isNodeSpecSafe && backend.spec.flex && { flexDir: settings.flexDir }) },
      signal,
    );
  }

  /** Creates, replaces or deletes the CSIDriver object. */
  private async syncCsiDriver(backend: Backend, signal: AbortSignal): Promise<void> {
    const { client } = this.context;
    const capabilities = backend.status?.driver;
    const present = await client.get(CSI_DRIVERS, { name: driverName(backend.metadata.name, 'csi') }, signal);
    // attachRequired cannot be changed in place.
    const outdated = capabilities !== undefined && present?.spec.attachRequired !== capabilities.grants;
    if (present && (outdated || !backend.spec.csi)) await client.delete(CSI_DRIVERS, present.metadata, signal);
    if (capabilities && backend.spec.csi) await client.apply(CSI_DRIVERS, csiDriver(backend, capabilities), signal);
  }

  /** Removes the finalizer once no PV is left. Kubernetes then deletes the workloads by their owner references. */
  private async finalize(backend: Backend, signal: AbortSignal): Promise<void> {
    const { client } = this.context;
    const { name } = backend.metadata;
    const volumes = (await client.list(VOLUMES, {}, signal)).filter((volume) => isServedBy(name, volume));
    if (volumes.length === 0)
      return setFinalizer(client, BACKENDS, backend, { name: FINALIZER, present: false }, signal);
    const some = volumes.slice(0, 3).map(({ metadata }) => metadata.name);
    const message = `The driver stays until its PersistentVolumes are deleted. ${volumes.length} left: ${some.join(', ')}`;
    await this.report(backend, { Ready: { ok: false, reason: 'VolumesRemain', message } }, {}, signal);
    this.context.requeueAfter(name, DELETION_CHECK_MS);
  }

  private async report(
    backend: Backend,
    states: Record<string, ConditionState>,
    more: Status,
    signal: AbortSignal,
  ): Promise<void> {
    const status = { ...more, conditions: withConditions(backend, states) };
    if (isDeepStrictEqual({ ...backend.status, ...status }, backend.status)) return;
    await this.context.client.patchStatus(BACKENDS, backend.metadata, { status }, signal);
  }
}
