import { setTimeout as sleep } from 'node:timers/promises';
import type { Driver } from './driver.js';
import { type Sharing, now, record } from './history.js';
import { until } from './machine.js';
import { move } from './moves.js';
import { Orchestrator, type Snapshot, type Volume } from './orchestrator.js';
import { Pod } from './pod.js';
import type { Random } from './random.js';
import type { Flavor, Site } from './sites.js';
import { modify, newSecret, rekey, trim } from './upkeep.js';

const MIB = 2 ** 20;
const STATS_MS = 1000;

export const STEPS = ['reschedule', 'restart', 'contend', 'expand', 'renew', 'snapshot', 'restore', 'clone'] as const;
/** The released commit has none of these. */
export const NEWER_STEPS = ['group', 'modify', 'trim', 'rekey', 'move'] as const;
export type Step = (typeof STEPS)[number] | (typeof NEWER_STEPS)[number] | 'stop' | 'tryToStart' | 'verify' | 'remove';

const UPKEEP = { modify, trim, rekey, move };

let serial = 0;
export const newName = (prefix: string) => `${prefix}${++serial}`;

/** One user's volume, its snapshot and its pods, and the steps of their lives. A step is retried until it is done. */
export class Claim {
  volume?: Volume;
  pods: Pod[] = [];
  /** The step under way. */
  busy?: { step: Step; start: number; round: number };
  /** A fault wants its pods left as they are. */
  reserved = false;
  /** A call to rekey its volume is under way. */
  rekeying = false;
  /** The phase of its volume's move, as it was last told. */
  movePhase?: string;
  readonly csi: Orchestrator;
  private taken?: Snapshot;
  /** Of every snapshot that it has had. */
  readonly snapshotIds = new Set<string>();
  private staged = new Set<Driver>();
  private lastRound = -1;

  constructor(
    readonly site: Site,
    readonly flavor: Flavor,
    readonly random: Random,
  ) {
    this.csi = new Orchestrator(site, random.fork('calls'));
  }

  get idle() {
    return !this.busy && !this.reserved;
  }

  /** Its pod's last write worked. */
  get writing() {
    return this.pods.some(({ running, failure, lastAcknowledged }) => running && !failure && lastAcknowledged > 0);
  }

  /** A frozen snapshot, or a group, is judged only by its restore. That comes before the claim makes anything else. */
  get hasUnread() {
    return Boolean(this.taken?.frozen || this.taken?.group) && !this.taken.restored;
  }

  suits(step: Step, round: number) {
    const { form, parameters, shared } = this.flavor;
    if (!this.site.isNewer) return !NEWER_STEPS.some((newer) => newer === step);
    // CephFS's clients hear of a snapshot only after it is taken, so it is of no one instant.
    if (step === 'group') return Boolean(this.volume) && !shared && round !== this.lastRound && !this.hasUnread;
    if (step === 'move') return this.site.nodesWith !== undefined;
    if (step === 'modify') return form !== 'folder';
    if (step === 'trim') return form === 'ext4';
    return step !== 'rekey' || 'encrypted' in parameters;
  }

  /** `together` is the work of a step that several claims take. */
  begin(wanted: Step, round: number, together?: Promise<void>) {
    // A paused controller may yet act on a request to create, so nothing is deleted in the round that made it.
    const makes = ['renew', 'snapshot', 'group', 'restore', 'clone'].includes(wanted);
    const instead = round === this.lastRound ? 'reschedule' : this.hasUnread ? 'restore' : wanted;
    const step = !this.volume && wanted !== 'remove' ? 'renew' : makes ? instead : wanted;
    if (makes || step === 'renew') this.lastRound = round;
    const busy = (this.busy = { step, start: now(), round });
    void (together ?? UPKEEP[step]?.(this) ?? this[step]()).then(
      () => this.busy === busy && this.end(true),
      (error) => {
        if (this.busy === busy) throw error;
      },
    );
  }

  /** Gives up on a step that does not converge, and leaves its volume behind, so that the run can go on. */
  abandon() {
    this.end(false);
    this.csi.abandon();
    for (const pod of this.pods) {
      pod.kill();
      void until(() => !pod.running, 1000).then(() => pod.giveUp());
    }
    return new Claim(this.site, this.flavor, this.random.fork('next'));
  }

  private end(ok: boolean) {
    const { step, start } = this.busy;
    record('recovery', { step, start, ok, volume: this.volume?.name, error: ok ? undefined : this.csi.obstacle });
    this.busy = undefined;
  }

  /** The pod leaves, and another starts on any node. */
  async reschedule() {
    await this.stop();
    await this.start(this.random.pick(this.volume.nodes));
  }

  /** A new pod follows on the same node, and the volume stays staged. */
  private async restart() {
    const node = this.pods[0]?.node ?? this.random.pick(this.volume.nodes);
    for (const pod of this.pods) await this.endPod(pod);
    await this.start(node);
  }

  /** A second pod asks for the volume, whether or not it may have it. */
  private async contend() {
    const [holder] = this.pods;
    const others = this.volume.nodes.filter((node) => node !== holder?.node);
    const mayStay = others.length === 0 || (this.volume.sharing === 'one pod' && this.random.oneIn(2));
    const rival = this.newPod(mayStay && holder ? holder.node : this.random.pick(others));
    if (await this.admit(rival).catch(() => false)) {
      await this.firstWrite(rival).catch(() => undefined);
      const since = now();
      await until(() => holder?.lastAcknowledged > since + 300, 2000);
    }
    await this.endPod(rival);
    await this.unstageUnused();
  }

  /** The claim is raised twice, and kubelet follows each time at its own pace. */
  private async expand() {
    const { csi, volume } = this;
    const onNodes = [];
    for (const pauseMs of [this.random.between(0, 300), 0]) {
      const size = (volume.size += 4 * MIB);
      const { nodeExpansionRequired } = await csi.retry(() => csi.expandVolume(volume, size));
      // It may fail for good: a mount may be dead, and ext4 grows online only with CAP_SYS_RESOURCE.
      const follow = (pod: Pod) => csi.retry(() => csi.expandOnNode(volume, pod, size), 2).catch(() => undefined);
      if (nodeExpansionRequired) onNodes.push(...this.pods.map(follow));
      await sleep(pauseMs);
    }
    await Promise.all(onNodes);
  }

  /** An empty volume takes this one's place. */
  private async renew() {
    await this.stop();
    const old = this.volume;
    await Promise.all([old && this.delete(old), this.create()]);
    await this.reschedule();
  }

  private async snapshot() {
    const { csi, flavor, site } = this;
    if (flavor.form !== 'ext4') await this.stop();
    const snapshot = this.planSnapshot(flavor.form === 'ext4' && site.isNewer && !this.random.oneIn(3));
    const taking = csi.capture(
      () => csi.createSnapshot(snapshot),
      () => this.stop(),
    );
    await Promise.all([taking, this.dropSnapshot()]);
    await this.keep(snapshot);
  }

  planSnapshot(frozen: boolean): Snapshot {
    const { volume } = this;
    return { name: newName('s'), of: volume, size: volume.size, secrets: volume.secrets, frozen };
  }

  async keep(snapshot: Snapshot) {
    const since = now();
    this.snapshotIds.add(snapshot.id);
    await this.dropSnapshot();
    this.taken = snapshot;
    // One more write shows that the mount has lived through the snapshot.
    if (this.pods.length === 0) await this.reschedule();
    else await until(() => !this.writing || this.pods[0].lastAcknowledged > since, 1000);
  }

  /** A group goes when the last of its members is dropped. */
  private async dropSnapshot() {
    const { csi, taken } = this;
    this.taken = undefined;
    if (taken && !taken.group) await csi.retry(() => csi.deleteSnapshot(taken));
    if (taken?.group && --taken.group.wanted === 0) await csi.retry(() => csi.deleteGroup(taken.group));
  }

  private restore() {
    if (!this.taken) return this.snapshot();
    this.taken.restored = true;
    return this.replaceWithCopy(this.taken.of, this.taken);
  }

  private clone() {
    return this.replaceWithCopy(this.volume);
  }

  async stop() {
    for (const pod of this.pods) await this.endPod(pod);
    await this.unstageUnused();
  }

  /** One attempt, which may well be refused. */
  async tryToStart(node = this.random.pick(this.volume.nodes)) {
    const pod = this.newPod(node);
    if (await this.admit(pod).catch(() => false)) await this.firstWrite(pod).catch(() => undefined);
  }

  /** A new pod reads everything back, and the driver calls the volume healthy. */
  private async verify() {
    await this.reschedule();
    await this.csi.wait('A normal condition: it is still abnormal', () => this.pods[0].abnormal === false);
  }

  private async remove() {
    await this.stop();
    await Promise.all([this.volume && this.delete(this.volume), this.dropSnapshot()]);
  }

  private async replaceWithCopy(origin: Volume, snapshot?: Snapshot) {
    await this.stop();
    const old = this.volume;
    await this.create({ volume: origin, snapshot });
    await this.delete(old);
    await this.reschedule();
  }

  private async create(from?: { volume: Volume; snapshot?: Snapshot }) {
    const { csi, flavor } = this;
    const sharing = this.random.pick<Sharing>(['one pod', 'one pod', 'one node', flavor.shared ? 'any' : 'one node']);
    const hasSecret = 'encrypted' in flavor.parameters && !('encryptionKMSID' in flavor.parameters);
    const { size = 32 * MIB, secrets = hasSecret ? newSecret() : undefined } = from?.snapshot ?? from?.volume ?? {};
    const volume = { name: newName('v'), flavor, sharing, size, secrets };
    const origin = from && { volume: from.volume.name, snapshot: from.snapshot?.name };
    const noisy = flavor.form === 'raw' && 'encrypted' in flavor.parameters;
    record('volume', { volume: volume.name, flavor: flavor.name, sharing, noisy, from: origin });
    this.volume = volume;
    await csi.retry(() => csi.createVolume(volume, from));
  }

  private async delete(volume: Volume) {
    // A sidecar that restarts before it has noted the answer asks again.
    for (let times = this.random.pick([1, 2, 2, 2]); times > 0; times--)
      await this.csi.retry(() => this.csi.deleteVolume(volume));
  }

  /** A pod that cannot write is replaced, as its liveness probe would have it. */
  private start(node: Driver) {
    return this.csi.retry(async () => {
      const pod = this.newPod(node);
      await this.csi.retry(() => this.admit(pod));
      await this.firstWrite(pod).catch(async (error) => {
        await this.stop();
        throw error;
      });
    });
  }

  private newPod(node: Driver) {
    const pod = new Pod(newName('p'), this.volume.name, node);
    this.pods = [...this.pods, pod];
    this.staged.add(node);
    return pod;
  }

  private async admit(pod: Pod) {
    const { csi, volume } = this;
    await csi.stage(volume, pod.node);
    await csi.publish(volume, pod);
    pod.run(this.flavor, this.random.between(1, 2 ** 30));
    void (async () => {
      for (await sleep(STATS_MS / 2); pod.running; await sleep(STATS_MS)) await csi.stats(volume, pod).catch(() => {});
    })();
    return true;
  }

  private async firstWrite(pod: Pod) {
    await this.csi.wait("A pod's first write: it hangs", () => pod.lastAcknowledged || pod.failure || !pod.running);
    if (!pod.lastAcknowledged) throw new Error(`A pod's first write: ${pod.failure ?? 'the pod was killed'}`);
  }

  private async endPod(pod: Pod) {
    pod.kill();
    await this.csi.wait('Ending a pod: it is stuck in the kernel', () => !pod.running);
    await this.csi.retry(() => this.csi.unpublish(this.volume, pod));
    this.pods = this.pods.filter((other) => other !== pod);
  }

  private async unstageUnused() {
    for (const node of this.staged) {
      if (this.pods.some((pod) => pod.node === node)) continue;
      await this.csi.retry(() => this.csi.unstage(this.volume, node));
      this.staged.delete(node);
    }
  }
}
