import type { DiskIdentity } from '../../contracts/remote-disk.js';
import { bareHex } from './disk-schema.js';
import type { Device, Sysfs } from './sysfs.js';

/** What a disk says of itself. */
export interface Identity {
  readonly serial?: string;
  readonly wwns: readonly string[];
}

/** Reads what the kernel learnt at the disk's last scan. Only a virtio disk is asked anew. */
export async function identityOf(sysfs: Sysfs, { name }: Device): Promise<Identity> {
  const folder = `block/${name}`;
  if (name.startsWith('vd')) return { serial: await sysfs.text(`${folder}/serial`), wwns: [] };
  if (name.startsWith('nvme')) {
    const ids = [await sysfs.text(`${folder}/nguid`), await sysfs.text(`${folder}/eui`)];
    const wwns = ids.flatMap((id) => (id ? bareHex(id.replaceAll(' ', '')) : []));
    return { serial: await sysfs.text(`${folder}/device/serial`), wwns };
  }
  return scsiIdentity(await sysfs.bytes(`${folder}/device/vpd_pg80`), await sysfs.bytes(`${folder}/device/vpd_pg83`));
}

const [EUI_64, NAA] = [2, 3];

/** Takes the pages Unit Serial Number and Device Identification, of SPC-4's vital product data. */
export function scsiIdentity(serialPage: Buffer | undefined, idPage: Buffer = Buffer.alloc(0)): Identity {
  const wwns = [];
  for (let rest = idPage.subarray(4); rest.length >= 4;) {
    const end = 4 + rest.readUInt8(3);
    // The two bits above the type are zero unless it names the port or the target, which other disks share.
    const type = rest.readUInt8(1) & 0x3f;
    if ((type === EUI_64 || type === NAA) && end <= rest.length) wwns.push(rest.toString('hex', 4, end));
    rest = rest.subarray(end);
  }
  return { serial: serialPage?.toString('latin1', 4).replaceAll('\0', ' ').trim(), wwns };
}

export function matches(found: Identity, { serial, wwn }: DiskIdentity): boolean {
  return (serial === undefined || serial === found.serial) && (wwn === undefined || found.wwns.includes(wwn));
}

export function describeIdentity({ serial, wwn, wwns = [] }: DiskIdentity & Partial<Identity>): string {
  const parts = [serial && `serial ${JSON.stringify(serial)}`, ...[wwn, ...wwns].map((one) => one && `WWN ${one}`)];
  return parts.filter(Boolean).join(' and ') || 'no serial and no WWN';
}
