import { isDeepStrictEqual } from 'node:util';
import { Conflict, type KubeClient, type Stored } from '@hawser/kube';
import {
  type Pod,
  VOLUMES,
  type Verdict,
  isDeleting,
  isServedBy,
  setFinalizer,
  withVerdicts,
} from '@hawser/kube-controllers/internal';
import { InvalidArgument, messageOf } from '@hawser/sdk';
import { driverName } from '@hawser/sdk/engine';
import { createCephFiles } from './ceph-files.js';
import type { Driver, Half } from './driver-pods.js';
import { BACKENDS, CSI_DRIVERS, DAEMON_SETS, DEPLOYMENTS, type StorageBackend } from './kinds.js';
import {
  chooseNodePort,
  controllerDeployment,
  csiDriver,
  isSameRevision,
  nodeDaemonSet,
  workloadName,
} from './manifests.js';
import { controllerVerdict, nodeVerdict } from './readiness.js';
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
  pods(backend: string, half: Half): Pod[];
  checkAgain(backend: string, ms: number): void;
}

/** Makes one StorageBackend's workloads match it. Only one run at a time, because runs hand out ports. */
export class Deployer {
  constructor(private readonly context: DeployerContext) {}

  async reconcile(name: string, signal: AbortSignal): Promise<void> {
    const { client, namespace } = this.context;
    const all = await client.list(BACKENDS, {}, signal);
    const backend = all.find(({ metadata }) => metadata.name === name);
    if (!backend) return;
    if (isDeleting(backend)) return this.retire(backend, signal);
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

  /** The controller goes first. Its start proves the image, the package and the config before any node gets them. */
  private async deploy(driver: Driver, signal: AbortSignal): Promise<void> {
    const { client, namespace } = this.context;
    const { backend, settings, nodePort } = driver;
    const { name } = backend.metadata;
    const wanted = nodeDaemonSet(driver);
    if (name === 'ceph') await createCephFiles(client, namespace, signal);
    const deployment = await client.apply(DEPLOYMENTS, controllerDeployment(driver), signal);
    const controller = controllerVerdict(deployment, this.context.pods(name, 'controller'));

    let daemonSet = await client.get(DAEMON_SETS, { name: workloadName(name, 'node'), namespace }, signal);
    const proven = controller.ok || isSameRevision(wanted, daemonSet);
    if (proven) {
      await this.declare(backend, signal);
      daemonSet = await client.apply(DAEMON_SETS, wanted, signal);
    }
    const nodes = daemonSet
      ? nodeVerdict(daemonSet, this.context.pods(name, 'node'))
      : { ok: false, reason: 'WaitingForController', message: 'Node pods are deployed once the controller runs.' };
    const running = { ok: true, reason: 'Running', message: 'The driver is running.' };
    await this.report(
      backend,
      { Ready: [controller, nodes].find(({ ok }) => !ok) ?? running, ControllerReady: controller, NodesReady: nodes },
      { nodePort, ...(proven && backend.spec.flex && { flexDir: settings.flexDir }) },
      signal,
    );
  }

  /** Tells Kubernetes of the CSI driver, or takes that back. */
  private async declare(backend: Backend, signal: AbortSignal): Promise<void> {
    const { client } = this.context;
    const facts = backend.status?.driver;
    const present = await client.get(CSI_DRIVERS, { name: driverName(backend.metadata.name, 'csi') }, signal);
    // attachRequired cannot be changed in place.
    const outdated = facts !== undefined && present?.spec.attachRequired !== facts.grants;
    if (present && (outdated || !backend.spec.csi)) await client.delete(CSI_DRIVERS, present.metadata, signal);
    if (facts && backend.spec.csi) await client.apply(CSI_DRIVERS, csiDriver(backend, facts), signal);
  }

  /** Once the finalizer is off, Kubernetes collects the workloads by their owner references. */
  private async retire(backend: Backend, signal: AbortSignal): Promise<void> {
    const { client } = this.context;
    const { name } = backend.metadata;
    const volumes = (await client.list(VOLUMES, {}, signal)).filter((volume) => isServedBy(name, volume));
    if (volumes.length === 0)
      return setFinalizer(client, BACKENDS, backend, { name: FINALIZER, present: false }, signal);
    const some = volumes.slice(0, 3).map(({ metadata }) => metadata.name);
    const message = `The driver stays until its PersistentVolumes are deleted. ${volumes.length} left: ${some.join(', ')}`;
    await this.report(backend, { Ready: { ok: false, reason: 'VolumesRemain', message } }, {}, signal);
    this.context.checkAgain(name, DELETION_CHECK_MS);
  }

  private async report(
    backend: Backend,
    verdicts: Record<string, Verdict>,
    more: Status,
    signal: AbortSignal,
  ): Promise<void> {
    const status = { ...more, conditions: withVerdicts(backend, verdicts) };
    if (isDeepStrictEqual({ ...backend.status, ...status }, backend.status)) return;
    await this.context.client.patchStatus(BACKENDS, backend.metadata, { status }, signal);
  }
}
