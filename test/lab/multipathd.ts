import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import type { ConnectorsLab } from './connectors.js';
import { eventually, scratch } from './labs.js';

/** It takes each SCSI disk, even one with a single path. The guest's own disks are not SCSI. */
const GREEDY = `defaults {
  find_multipaths no
}`;

const BLACKLIST = `blacklist {
  device {
    vendor IET
  }
}`;

/** Debian's multipathd in the guest. It is unpacked there, since its udev rules and its service would be in other tests' way. */
export async function startMultipathd({ sh, dir }: Pick<ConnectorsLab, 'sh' | 'dir'>) {
  const cwd = scratch();
  await execa('apt-get', ['download', '-o', 'APT::Sandbox::User=root', 'multipath-tools'], { cwd });
  const input = readFileSync(join(cwd, readdirSync(cwd)[0]));
  await sh('dpkg --fsys-tarfile - | tar -xC / --keep-directory-symlink --exclude=udev', { input });
  await sh(`modprobe -a dm-multipath dm-service-time; echo '${GREEDY}' >/etc/multipath.conf
    multipathd -d </dev/null &>${dir}/multipathd.log &`);
  await eventually(() => sh('multipathd show daemon | grep -e idle -e running'));
  return {
    blacklist: () => sh(`echo '${BLACKLIST}' >>/etc/multipath.conf; multipathd reconfigure; multipath -F`),
    stop: () => sh('multipathd shutdown; multipath -F; rm /etc/multipath.conf'),
  };
}
