import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { Connectors, type IscsiDisk, LoopDevices, Machine } from '@hawser/sdk';
import { wrap } from '@hawser/sdk/engine';
import { execa } from 'execa';
import { type Options, startAppliance } from '../../examples/appliance/server/appliance.js';
import { install, scratch } from './labs.js';

export const GIB = 2 ** 30;

/** How many of csi-sanity's checks apply to the example, which has grants, and no clones or capacity. */
export const APPLIANCE_SANITY_CHECKS = 90;

/** The files of an appliance's volumes and snapshots. */
export const imagesIn = (dir: string) => readdirSync(dir).filter((name) => name.endsWith('.img'));

export const iqnOf = (node: string) => `iqn.2026-01.dev.hawser:${node}`;

export type ApplianceLab = Awaited<ReturnType<typeof startApplianceLab>>;

/** The example's appliance, on the host's loopback. */
export async function startApplianceLab(options: Partial<Options> = {}) {
  await install('host', 'tgt');
  const dir = options.dir ?? scratch();
  return { dir, ...(await startAppliance({ ...options, dir })) };
}

/** Logs in with QEMU's initiator, which needs no kernel module. It takes commands as arguments, or else as input. */
export function qemuIo({ portal, iqn, lun, chap }: IscsiDisk, initiator: string, args: string[] = []) {
  const target = `driver=iscsi,transport=tcp,portal=${portal},target=${iqn},lun=${lun},initiator-name=${initiator}`;
  const account = chap ? `,user=${chap.username},password=${chap.password}` : '';
  return execa('qemu-io', ['--image-opts', target + account, ...args], { all: true, timeout: 60_000 });
}

/**
 * For a host whose kernel has no iSCSI. It logs in, to prove the grant and the CHAP account, and then puts a loop device
 * on the appliance's own file. No fence stops that device.
 */
export function loopConnectors({ dir }: ApplianceLab) {
  return wrap(Connectors, (_inner, resolve) => {
    const fileOf = (serial: string) => join(dir, `${serial}.img`);
    const devicesOf = (ref, call) => resolve(LoopDevices).find(fileOf(ref), call);
    const iqn = () => iqnOf(resolve(Machine).node);
    return {
      initiator: async () => ({ iqn: iqn() }),
      async connect(_ref, disk: IscsiDisk, { readOnly }, call) {
        await qemuIo(disk, iqn(), [...(readOnly ? ['-r'] : []), '-c', 'read 0 512']);
        return resolve(LoopDevices).attach(fileOf(disk.serial), { readOnly }, call);
      },
      find: async (ref, call) => (await devicesOf(ref, call))[0],
      async disconnect(ref, call) {
        for (const device of await devicesOf(ref, call)) await resolve(LoopDevices).detach(device, call);
      },
      async rescan(ref, call) {
        for (const device of await devicesOf(ref, call)) await resolve(LoopDevices).refresh(device, call);
      },
      check: async () => undefined,
      checkSetup: async () => [],
    };
  });
}
