import { type EventRecorder, type KubeClient, LEASES, type Plain, type Stored, Watch, keyOf } from '@hawser/kube';
import type { Logger } from '@hawser/sdk';
import type { V1Lease } from '@kubernetes/client-node';
import { PODS, type Pod } from '../kinds.js';

type Lease = Stored<Plain<V1Lease>>;

/** What the names of the standard provisioner's, attacher's, resizer's and snapshotter's Leases begin with. */
const LEASE_PREFIXES = ['', 'external-attacher-leader-', 'external-resizer-', 'external-snapshotter-leader-'];

/** The labels of controllers that have no Leases, since they run with one replica and no election. */
const UNELECTED = new Map([['zfs.csi.openebs.io', 'app=openebs-zfs-controller']]);

/** A Lease that was given up may have a standby, which tries this often with Rook's settings. */
const STANDBY_MS = 30_000;

/** A Lease whose own time is further back than any sound clock is off need not be watched for a whole term. */
const CLOCK_SKEW_MS = 5 * 60_000;

/** The API server forgets an Event after an hour. */
const REMINDER_MS = 10 * 60_000;

/** Tells whether the controller of a driver that was taken over may still be running. */
export class OldController {
  /** Until when, by `performance.now()`, each Lease counts as held. */
  private readonly leases = new Map<string, { readonly version: string; readonly until: number }>();
  private readonly leaseSelectors: readonly { readonly fieldSelector: string }[];
  private pods: Watch<Pod> | undefined;
  private isWatching = false;
  private hasStopped = false;
  private reported: { readonly obstacle: string; readonly at: number } | undefined;

  constructor(
    readonly driver: string,
    private readonly client: KubeClient,
    private readonly events: Pick<EventRecorder, 'record'>,
    private readonly log: Logger,
  ) {
    const name = driver.replace(/[^a-zA-Z0-9-]/g, '-');
    this.leaseSelectors = LEASE_PREFIXES.map((prefix) => ({ fieldSelector: `metadata.name=${prefix}${name}` }));
  }

  /** Watches until the signal aborts. It does not resolve while the right to do so is missing. */
  async watch(signal: AbortSignal): Promise<void> {
    const { client, log } = this;
    const labelSelector = UNELECTED.get(this.driver);
    if (labelSelector !== undefined) this.pods = new Watch(client, PODS, { labelSelector, log });
    // Deleting a Lease does not stop its holder, so its time still has to run out.
    const leases = this.leaseSelectors.map((selector) =>
      new Watch(client, LEASES, { ...selector, log }).onChange((_key, lease) => lease && this.observe(lease)),
    );
    await Promise.all([this.pods?.start(signal), ...leases.map((watch) => watch.start(signal))]);
    this.isWatching = true;
  }

  /** If it has not, this says why in the log and in an Event. */
  async isStopped(signal: AbortSignal): Promise<boolean> {
    // A quiet watch may be a dead connection.
    if (!this.hasStopped && this.obstacle() === undefined) {
      const lists = await Promise.all(this.leaseSelectors.map((one) => this.client.list(LEASES, one, signal)));
      for (const lease of lists.flat()) this.observe(lease);
    }
    const obstacle = this.obstacle();
    if (obstacle !== undefined) this.warn(obstacle);
    else if (!this.hasStopped) {
      this.reported = undefined;
      this.report('Normal', 'TakenOver', `Hawser now serves the objects of ${this.driver}.`);
    }
    return (this.hasStopped = obstacle === undefined);
  }

  private obstacle(): string | undefined {
    if (!this.isWatching)
      return "it cannot tell yet whether that driver's controller runs. If this stays, compare its rights with the chart's.";
    const remedy = "Scale that driver's controller to zero, and stop any operator that would start it again.";
    const pod = this.pods?.list().find(({ status }) => status?.phase !== 'Succeeded' && status?.phase !== 'Failed');
    if (pod) return `its controller still has the pod ${keyOf(pod.metadata)}. ${remedy}`;
    const held = [...this.leases].filter(([, { until }]) => until > performance.now()).map(([key]) => key);
    return held.length > 0 ? `its controller's Lease ${held.sort()[0] ?? ''} has not run out. ${remedy}` : undefined;
  }

  private observe({ metadata, spec = {} }: Lease): void {
    const [key, version] = [keyOf(metadata), metadata.resourceVersion];
    const earlier = this.leases.get(key);
    if (earlier?.version === version) return;
    const termMs = spec.holderIdentity ? (spec.leaseDurationSeconds ?? 15) * 1000 : STANDBY_MS;
    const isLongOver = !earlier && Date.now() - Date.parse(spec.renewTime ?? '') > termMs + CLOCK_SKEW_MS;
    this.leases.set(key, { version, until: isLongOver ? 0 : performance.now() + termMs });
  }

  private warn(obstacle: string): void {
    const at = performance.now();
    if (this.reported?.obstacle === obstacle && at - this.reported.at < REMINDER_MS) return;
    this.reported = { obstacle, at };
    this.report('Warning', 'TakeoverWaiting', `Hawser leaves the objects of ${this.driver} alone, because ${obstacle}`);
  }

  private report(type: 'Normal' | 'Warning', reason: string, message: string): void {
    const { driver } = this;
    const subject = { apiVersion: 'storage.k8s.io/v1', kind: 'CSIDriver', metadata: { name: driver } };
    this.log[type === 'Normal' ? 'info' : 'warn'](message, { driver });
    this.events.record(subject, type, reason, message);
  }
}
