import { wait } from '../process.js';

const usage = { mode: 'ReadWriteOnce' };

/** Keeps trying to mount a volume on one node, whoever has it and wherever it is, and writes while it can. */
export class User {
  /** The orchestrator has asked it to leave. */
  isEvicted = false;
  private isOver = false;
  private readonly path;
  private readonly ended;

  constructor(
    private readonly world,
    private readonly machine,
    private readonly volume,
    private readonly writes,
  ) {
    this.path = `/pods/${volume.name}`;
    this.ended = this.run();
  }

  stop() {
    this.isOver = true;
    return this.ended;
  }

  private async run() {
    const { machine, path, world } = this;
    const { handle } = this.volume;
    const stagingPath = `/staging/${this.volume.name}`;
    const call = (work) =>
      machine.process.call(work).then(
        () => true,
        () => false,
      );
    const insist = async (work) => {
      while (!(await call(work))) await wait(1000);
    };
    // Like kubelet, it leaves the volume staged between one pod and the next.
    let isStaged = false;
    for (; !this.isOver; await world.nextChance()) {
      this.isEvicted = false;
      isStaged ||= await call((mounts) => mounts.stage({ handle, usage, path: stagingPath }));
      if (!isStaged) continue;
      if (await call((mounts) => mounts.publish({ handle, usage, stagingPath, path }))) await this.use();
      await insist((mounts) => mounts.unpublish({ handle, path }));
      if (this.writes && !world.random.chance(0.3)) continue;
      await insist((mounts) => mounts.unstage({ handle, path: stagingPath }));
      isStaged = false;
    }
    await insist((mounts) => mounts.unstage({ handle, path: stagingPath }));
  }

  private async use() {
    const { machine, path, world } = this;
    const { checker, random } = world;
    const disk = machine.storage.disks.get(this.volume.name);
    // A reboot takes the mount away.
    if (!machine.mounts.has(path)) return;
    checker.checkWhole(disk, 'was mounted');
    // It writes once more after it was asked to leave.
    for (let isLast = !this.writes; !isLast;) {
      await wait(random.between(50, 900));
      if (!machine.mounts.has(path)) return;
      isLast = this.isEvicted || this.isOver;
      const [acknowledged] = checker.whole.get(disk.ref);
      const name = random.pick(Object.keys(acknowledged));
      disk.files[name] = acknowledged[name] += 1;
      world.trace(`${machine.node}: WRITE ${name}`);
      if (machine.storage.disks.get(disk.ref) !== disk) checker.fail('A write went to a volume that was deleted.');
      checker.checkStorage();
    }
  }
}
