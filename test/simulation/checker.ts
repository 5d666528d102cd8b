/** Checks a schedule's history against the failover guarantee. It reads the disks, and never trusts the code under test. */
export class Checker {
  readonly violations = new Set<string>();
  /** The time and node of each workload's latest acknowledged write. */
  readonly progress = new Map();
  private readonly acknowledgedBlocks = new Map();
  private readonly writers = new Map();
  private readonly declaredFenced = new Set();
  private writes = 0;

  fail(violation) {
    this.violations.add(violation);
  }

  /** The ledger says that these holders' writes can no longer land. */
  sawHold({ holders }) {
    for (const { state, client } of holders) if (state === 'fenced') this.declaredFenced.add(client);
  }

  landed({ id, disk }) {
    if (this.declaredFenced.has(id)) this.fail(`A write of ${id} landed after its fence.`);
    const writers = this.writers.get(disk) ?? [];
    if (writers.at(-1) === id) return;
    if (writers.includes(id)) this.fail(`${disk.ref} had two writers: ${id} and ${writers.at(-1)}.`);
    this.writers.set(disk, [...writers, id]);
  }

  /** Returns the block's content. */
  acknowledged({ name, node }, disk) {
    if (disk.filesystem !== 'clean') this.fail(`${disk.ref} was used with a filesystem that is ${disk.filesystem}.`);
    if (!this.acknowledgedBlocks.has(disk)) this.acknowledgedBlocks.set(disk, []);
    this.acknowledgedBlocks.get(disk).push(++this.writes);
    this.progress.set(name, { at: performance.now(), node });
    return this.writes;
  }

  readBack() {
    for (const [disk, acknowledgedBlocks] of this.acknowledgedBlocks) {
      const found = new Set(disk.blocks);
      const lost = acknowledgedBlocks.filter((block) => !found.has(block));
      if (lost.length > 0) this.fail(`${disk.ref} lost ${lost.length} acknowledged writes.`);
    }
  }
}
