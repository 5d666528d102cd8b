import { Claim, NEWER_STEPS, STEPS, type Step } from './claim.js';
import { takeGroup } from './groups.js';
import { now, record } from './history.js';
import { helpersBelow, loopDevicesBelow, mappedDevicesBelow, mountsBelow, until } from './machine.js';
import type { Random } from './random.js';
import type { Site } from './sites.js';
import { ownLimits } from './upkeep.js';

/** How long a round waits for its steps, before it leaves them to run into the next faults. */
const GRACE_MS = 4000;

/** A site's claims, which take their steps in rounds: faults, healing, and a look at the storage. */
export class Workload {
  claims: Claim[];
  private round = 0;
  private hasAbandoned = false;
  private looking?: Promise<void>;

  constructor(
    private readonly site: Site,
    private readonly random: Random,
  ) {
    this.claims = site.flavors.map((flavor, index) => new Claim(site, flavor, random.fork(`claim ${index}`)));
  }

  /** Deals the steps, in their order, to those of the claims that are idle and that they suit. Returns those. */
  aim(steps: readonly Step[], claims = this.claims) {
    const shuffled = this.random.shuffle(claims);
    return steps.flatMap((step) => {
      const free = shuffled.filter((claim) => claim.idle && claim.suits(step, this.round));
      if (step === 'group') return this.aimGroup(free);
      free[0]?.begin(step, this.round);
      return free.slice(0, 1);
    });
  }

  anySteps(count: number) {
    const isUseful = (step: Step) => this.claims.some((claim) => claim.suits(step, this.round));
    return this.random.shuffle([...STEPS, ...NEWER_STEPS.filter(isUseful)]).slice(0, count);
  }

  /** Takes a group of two volumes, of which at least one can be frozen. */
  private aimGroup(free: Claim[]) {
    const [first, ...others] = free.filter(({ flavor }) => flavor.form === 'ext4');
    const second = (this.random.oneIn(2) ? others[0] : undefined) ?? free.find((claim) => claim !== first);
    if (!first || !second) return [];
    const together = takeGroup([first, second]);
    for (const claim of [first, second]) claim.begin('group', this.round, together);
    return [first, second];
  }

  /** Every claim takes the step, with no fault in its way. */
  async all(step: Step) {
    await this.converge(() => true);
    this.aim(Array(this.claims.length).fill(step));
    await this.converge(() => true);
  }

  /** So that even a short run has one. Its restores run into the first faults. */
  async beginWithGroup() {
    const members = this.aim(['group']);
    await this.converge(() => true);
    this.round++;
    this.aim(['restore', 'restore'], members);
  }

  /** Ends a round whose faults are healed. */
  async settle() {
    await until(() => this.claims.every(({ idle }) => idle), GRACE_MS);
    await this.converge(({ busy }) => busy.round < this.round);
    for (const claim of this.claims.filter(({ writing }) => !writing))
      this.aim([this.random.pick<Step>(['reschedule', 'restart'])], [claim]);
    await until(() => this.claims.every(({ idle }) => idle), GRACE_MS);
    this.look();
    await until(() => !this.looking, 20_000);
    this.round++;
  }

  /** Notes what the storage system has. While that does not answer, there is nothing to note. */
  look() {
    const start = now();
    this.looking ??= this.site
      .contents()
      .then(({ volumes, snapshots }) => record('storage', { start, volumes, snapshots }))
      .catch(() => undefined)
      .finally(() => (this.looking = undefined));
  }

  /** Reads every volume back, deletes everything, and notes what is left. */
  async finish() {
    await this.all('verify');
    const start = now();
    const { volumes, snapshots } = await this.site.contents();
    record('storage', { start, volumes, snapshots });
    await this.all('remove');
    // A volume that was abandoned is reported already, and is sure to be left.
    if (this.hasAbandoned) return;
    let items: string[];
    await until(async () => (items = await this.leftovers()).length === 0, this.site.recoveryMs, 1000);
    record('leftovers', { items });
  }

  private async converge(isDue: (claim: Claim) => boolean) {
    const isLate = (claim: Claim) => claim.busy && isDue(claim);
    if (await until(() => !this.claims.some(isLate), this.site.recoveryMs)) return;
    this.hasAbandoned = true;
    this.claims = this.claims.map((claim) => (isLate(claim) ? claim.abandon() : claim));
  }

  private async leftovers() {
    const { controller } = this.site.controllers[0].client;
    const listed = await Promise.all([controller.listVolumes(), controller.listSnapshots()]).then(
      ([volumes, snapshots]) => [
        ...volumes.entries.map(({ volume }) => `listed volume ${volume.volumeId}`),
        ...snapshots.entries.map(({ snapshot }) => `listed snapshot ${snapshot.snapshotId}`),
      ],
      (error) => [`no listing (${error.message})`],
    );
    const onNodes = this.site.nodes.flatMap(({ kubeletDir, dataDir }) => [
      ...[kubeletDir, dataDir].flatMap(mountsBelow).map(({ path }) => `mount ${path}`),
      ...loopDevicesBelow(dataDir),
      ...mappedDevicesBelow(dataDir).map((name) => `/dev/mapper/${name}`),
      ...helpersBelow(dataDir).map(({ command }) => `process ${command.split('\0')[0]}`),
    ]);
    const limits = ownLimits().map((line) => `limit ${line}`);
    return [
      ...listed,
      ...(await this.site.contents()).everything,
      ...onNodes,
      ...limits,
      ...(await this.site.records()),
    ];
  }
}
