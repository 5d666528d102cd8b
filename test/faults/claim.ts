import { setTimeout as sleep } from 'node:timers/promises';
import type { Driver } from './driver.js';
import { type Sharing, now, record } from './history.js';
import { until } from './machine.js';
import { Orchestrator, type Snapshot, type Volume } from './orchestrator.js';
import { Pod } from './pod.js';
import type { Random } from './random.js';
import type { Flavor, Site } from './sites.js';

const MIB = 2 ** 20;
const STATS_MS = 1000;

export const STEPS = ['move', 'restart', 'contend', 'expand', 'renew', 'snapshot', 'restore', 'clone'] as const;
export type Step = (typeof STEPS)[number] | 'stop' | 'tryToStart' | 'verify' | 'remove';

let serial = 0;
const newName = (prefix: string) => `${prefix}${++serial}`;

/** One user's volume, its snapshot and its pods, and the steps of their lives. A step is retried until it is done. */
export class Claim {
  volume?: Volume;
  pods: Pod[] = [];
  /** The step under way. */
  busy?: { step: Step; start: number; round: number };
  /** A fault wants its pods left as they are. */
  reserved = false;
  private csi: Orchestrator;
  private taken?: Snapshot;
  private staged = new Set<Driver>();
  private lastRound = -1;

  constructor(
    private readonly site: Site,
    readonly flavor: Flavor,
    private readonly random: Random,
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

  begin(wanted: Step, round: number) {
    // A paused controller may yet act on a request to create, so nothing is deleted in the round that made it.
    const makes = ['renew', 'snapshot', 'restore', 'clone'].includes(wanted);
    const step = !this.volume && wanted !== 'remove' ? 'renew' : makes && round === this.lastRound ? 'move' : wanted;
    if (makes || step === 'renew') this.lastRound = round;
    const busy = (this.busy = { step, start: now(), round });
    void this[step](this.csi).then(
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
  private async move() {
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
    await this.move();
  }

  private async snapshot() {
    const { csi, volume, taken: old } = this;
    if (!this.flavor.copiesLive) await this.stop();
    const snapshot = (this.taken = { name: newName('s'), of: volume, size: volume.size });
    await Promise.all([csi.retry(() => csi.createSnapshot(snapshot)), old && csi.retry(() => csi.deleteSnapshot(old))]);
    if (this.pods.length === 0) await this.move();
  }

  private restore() {
    return this.taken ? this.replaceWithCopy(this.taken.of, this.taken) : this.snapshot();
  }

  private clone() {
    return this.replaceWithCopy(this.volume);
  }

  private async stop() {
    for (const pod of this.pods) await this.endPod(pod);
    await this.unstageUnused();
  }

  /** One attempt, which may well be refused. */
  private async tryToStart() {
    const pod = this.newPod(this.random.pick(this.volume.nodes));
    if (await this.admit(pod).catch(() => false)) await this.firstWrite(pod).catch(() => undefined);
  }

  /** A new pod reads everything back, and the driver calls the volume healthy. */
  private async verify() {
    await this.move();
    await this.csi.wait('A normal condition: it is still abnormal', () => this.pods[0].abnormal === false);
  }

  private async remove() {
    const { csi, volume, taken } = this;
    await this.stop();
    await Promise.all([volume && this.delete(volume), taken && csi.retry(() => csi.deleteSnapshot(taken))]);
  }

  private async replaceWithCopy(origin: Volume, snapshot?: Snapshot) {
    await this.stop();
    const old = this.volume;
    await this.create({ volume: origin, snapshot });
    await this.delete(old);
    await this.move();
  }

  private async create(from?: { volume: Volume; snapshot?: Snapshot }) {
    const { csi, flavor } = this;
    const sharing = this.random.pick<Sharing>(['one pod', 'one pod', 'one node', flavor.shared ? 'any' : 'one node']);
    const volume = { name: newName('v'), flavor, sharing, size: (from?.snapshot ?? from?.volume)?.size ?? 32 * MIB };
    const origin = from && { volume: from.volume.name, snapshot: from.snapshot?.name };
    record('volume', { volume: volume.name, flavor: flavor.name, sharing, from: origin });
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
    pod.run(this.flavor.raw, this.random.between(1, 2 ** 30));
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
