import { Outage, wait } from './process.js';

/** The longest that kubelet waits before it tries again to renew its Lease. */
export const RETRY_MS = 7000;

const usage = { mode: 'ReadWriteOnce' };

/** Renews its Lease, and mounts and runs the pods that it has last heard of, with the calls that a real one makes. */
export class Kubelet {
  readonly down = new Outage();
  /** It waits for an API server that has stopped answering. */
  readonly stranded = new Outage();
  /** The pods whose containers run, by UID. They need no kubelet to go on. */
  readonly running = new Map();
  renewedAt = 0;
  private readonly known = new Map();
  /** By handle: whether it is staged, and for which pod it is published. "Perhaps" is after a call that failed. */
  private volumes = new Map();

  constructor(
    private readonly world,
    readonly host,
  ) {
    const hear = (uid, row) => {
      if (row?.value.node === host.node) this.known.set(uid, row.value);
      else if (!this.known.delete(uid)) return;
      this.sync();
    };
    world.api.watch({ collection: 'Pod' }, hear, () => this.connected);
    world.api.write('Lease', host.node, {});
    setTimeout(() => this.renew(), world.random.between(0, 10_000));
  }

  private get awake() {
    return !this.down.on && !this.host.frozen.on;
  }

  private get connected() {
    return this.awake && !this.stranded.on && this.host.reaches('api');
  }

  powerOff() {
    this.running.clear();
    for (const volume of this.volumes.values()) {
      volume.staged &&= 'perhaps';
      volume.published &&= 'perhaps';
    }
  }

  /** Each container appends a block to each of its volumes, and calls fsync. */
  write() {
    const { storage, checker } = this.world;
    for (const pod of this.host.frozen.on ? [] : this.running.values()) {
      for (const { handle } of pod.volumes) {
        const mount = this.host.mounts.get(pathOf(pod, handle));
        if (!mount) checker.fail(`Pod ${pod.uid} wrote into a bare folder.`);
        else storage.write(mount.client, (disk) => (disk.blocks[mount.free++] = checker.acknowledged(pod, disk)));
      }
    }
  }

  sync() {
    if (!this.awake) return;
    for (const uid of this.running.keys()) if (!this.wants(uid)) this.running.delete(uid);
    for (const pod of this.known.values()) {
      for (const { handle } of pod.volumes)
        if (!this.volumes.has(handle)) this.volumes.set(handle, { handle, flex: pod.flex });
      const own = pod.volumes
        .map(({ handle }) => this.volumes.get(handle))
        .filter((volume) => volume.pod?.uid === pod.uid);
      if (pod.terminating) {
        if (own.length === 0 && this.connected) this.world.api.write('Pod', pod.uid, undefined);
      } else if (
        !this.running.has(pod.uid) &&
        own.filter(({ published }) => published === 'yes').length === pod.volumes.length
      ) {
        this.running.set(pod.uid, pod);
        this.write();
      }
    }
    for (const volume of this.volumes.values()) void this.advance(volume);
  }

  private wants(uid) {
    return this.known.get(uid)?.terminating === false;
  }

  private async advance(volume) {
    const next = !volume.busy && this.nextCall(volume);
    if (!next) return;
    const agent = this.host.processes.get('node');
    volume.busy = true;
    try {
      Object.assign(volume, next.meanwhile);
      await agent.call(next.call);
      Object.assign(volume, next.then);
      volume.pauseMs = 0;
    } catch {
      volume.pauseMs = Math.min(volume.pauseMs * 2 || 500, 8000);
      await wait(volume.pauseMs);
    }
    volume.busy = false;
    this.sync();
  }

  private nextCall({ handle, flex, staged, published, pod: last }) {
    const stagingPath = `/staging/${handle}`;
    if (last && !this.wants(last.uid)) {
      const request = { handle, path: pathOf(last, handle) };
      const call = (mounts) => (flex ? mounts.unmount({ path: request.path }) : mounts.unpublish(request));
      return { call, meanwhile: { published: 'perhaps' }, then: { published: undefined, pod: undefined } };
    }
    const pod =
      last ??
      [...this.known.values()].find((it) => !it.terminating && it.volumes.some((used) => used.handle === handle));
    if (!pod) {
      const call = (mounts) => mounts.unstage({ handle, path: stagingPath });
      return staged && { call, meanwhile: { staged: 'perhaps' }, then: { staged: undefined } };
    }
    if (!flex && staged !== 'yes') {
      const call = (mounts) => mounts.stage({ handle, usage, path: stagingPath });
      return { call, meanwhile: { staged: 'perhaps' }, then: { staged: 'yes' } };
    }
    const request = { handle, usage, stagingPath, restage: true, pod, path: pathOf(pod, handle) };
    const call = (mounts) => (flex ? mounts.mount(request) : mounts.publish(request));
    return published !== 'yes' && { call, meanwhile: { published: 'perhaps', pod }, then: { published: 'yes' } };
  }

  private renew() {
    const { world } = this;
    const connected = this.connected && !(this.host.saturated.on && world.random.chance(0.8));
    if (connected) {
      world.api.write('Lease', this.host.node, {});
      this.renewedAt = performance.now();
    }
    setTimeout(
      () => this.renew(),
      connected ? world.random.between(10_000, 10_400) : world.random.between(200, RETRY_MS),
    );
  }
}

function pathOf({ uid }, handle) {
  return `/pods/${uid}/${handle}`;
}
