import { CommandFailed, Executor, InUse, NotFound, Refused, Unavailable, inject, withSignal, z } from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import type { Call, Labels, Ref, Volume } from '@hawser/sdk';

/** A ref is `GROUP/NAME`. The engine starts the names of snapshots, and of nothing else, with `snap-`. */
export const VOLUME_REF = /^\w[\w.+-]*\/(?!snap-)[a-z][a-z0-9-]*$/;
export const SNAPSHOT_REF = /^\w[\w.+-]*\/snap-[a-z0-9-]+$/;

/** Keeps a volume inactive, through a reboot too, until `attach` asks for it. */
export const INACTIVE = ['--setactivationskip=y', '--activate=n'];

const TAG = /^hawser\.([a-z]+)=(.+)$/;

/** How long a command that changes something may take, whatever its call's deadline. */
const CHANGE_MS = 10 * 60_000;

const row = z.object({
  vg_name: z.string(),
  vg_uuid: z.string(),
  lv_name: z.string(),
  pool_lv: z.string(),
  segtype: z.string(),
  lv_size: z.coerce.number().positive(),
  lv_tags: z.string(),
  lv_time: z.coerce.number(),
  lv_active_locally: z.string(),
  lv_health_status: z.string(),
  /** Empty for a pool that is not active. */
  data_percent: z.string().regex(/^[\d.]*$/),
});
const report = z.object({ report: z.tuple([z.object({ lv: z.array(row) })]) });

export type Row = z.infer<typeof row>;
export type ThinVolume = Volume & { readonly pool: string; readonly createdAt: Date; readonly active: boolean };

/** LVM's commands. Labels are tags, which LVM commits together with the volume that they are on. */
export class Lvm {
  constructor(@inject(Executor) private readonly executor: Executor) {}

  /** LVM suspends a device while it changes it. Killed just then, it would leave the device's writers waiting forever. */
  async run(args: readonly string[], call: Call): Promise<string> {
    call.signal.throwIfAborted();
    return call.step(`running ${args[0]}`, () =>
      withTimeout(CHANGE_MS, undefined, (signal) => this.execute(args, withSignal(call, signal))),
    );
  }

  private async execute(args: readonly string[], call: Call): Promise<string> {
    try {
      return (await this.executor.run(['lvm', ...args], call)).stdout;
    } catch (cause) {
      if (!(cause instanceof CommandFailed)) throw cause;
      if (/ in use|open logical volume|used by another device/.test(cause.result.stderr))
        throw new InUse(cause.message, { cause });
      // LVM freezes the origin's filesystem by itself, and Linux 6.1 refuses to freeze one twice.
      if (/suspend ioctl .* failed: Device or resource busy/.test(cause.result.stderr))
        throw new Refused('LVM cannot take a snapshot of a frozen filesystem on this kernel. Use "freeze: never".', {
          cause,
        });
      // Its disks may be offline, so this does not mean that the volume is gone.
      if (/Volume group ".*" not found/.test(cause.result.stderr)) throw new Unavailable(cause.message, { cause });
      throw cause;
    }
  }

  async rows(selection: readonly string[], call: Call): Promise<Row[]> {
    const format = ['--reportformat=json', '--units=b', '--nosuffix', '--config=report/time_format="%s"'];
    const text = await this.execute(
      ['lvs', ...format, `--options=${Object.keys(row.shape).join(',')}`, ...selection],
      call,
    );
    return report.parse(JSON.parse(text)).report[0].lv;
  }

  /** The thin volumes of one volume group, or of all. */
  async thinVolumes(call: Call, group?: string): Promise<ThinVolume[]> {
    return (await this.rows(['--select=segtype=thin', ...(group ? [group] : [])], call)).map(toThinVolume);
  }

  async find(ref: Ref, call: Call): Promise<ThinVolume | undefined> {
    return (await this.thinVolumes(call, groupOf(ref))).find((thin) => thin.ref === ref);
  }

  async require(ref: Ref, call: Call): Promise<ThinVolume> {
    const thin = await this.find(ref, call);
    if (!thin) throw new NotFound(`The logical volume ${ref} does not exist.`);
    return thin;
  }

  /** LVM refuses a volume that is open. Thin snapshots do not depend on their origin, so any order will do. */
  async remove(ref: Ref, call: Call): Promise<void> {
    if (await this.find(ref, call)) await this.run(['lvremove', '--yes', ref], call);
  }
}

export function groupOf(ref: Ref): string {
  return ref.slice(0, ref.indexOf('/'));
}

export function tags(flag: '--addtag' | '--deltag', labels: Labels): string[] {
  return Object.entries(labels).map(([key, value]) => `${flag}=hawser.${key}=${value}`);
}

function toThinVolume(lv: Row): ThinVolume {
  const ref = `${lv.vg_name}/${lv.lv_name}`;
  const matches = lv.lv_tags.split(',').map((tag) => TAG.exec(tag));
  return {
    ref,
    id: ref,
    kind: 'block',
    pool: `${lv.vg_name}/${lv.pool_lv}`,
    size: lv.lv_size,
    labels: Object.fromEntries(matches.flatMap((match) => (match ? [match.slice(1)] : []))),
    problem: lv.lv_health_status ? `LVM says "${lv.lv_health_status}".` : undefined,
    createdAt: new Date(lv.lv_time * 1000),
    active: lv.lv_active_locally !== '',
  };
}
