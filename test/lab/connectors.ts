import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { ChapAccount, IscsiDisk, NvmeDisk, RemoteDisk } from '@hawser/sdk';
import { execa } from 'execa';
import { type GuestLab, REPO } from './labs.js';
import { startTgt } from './tgt.js';
import { AS_POD } from './zfs-guest.js';

export type ConnectorsLab = Awaited<ReturnType<typeof startConnectors>>;

const NVMET = '/sys/kernel/config/nvmet';

const SET_UP = `
  modprobe -a iscsi_tcp sd_mod nvmet-tcp
  mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config
  grep -qs ^InitiatorName= /etc/iscsi/initiatorname.iscsi || echo "InitiatorName=$(iscsi-iname)" >/etc/iscsi/initiatorname.iscsi
  [[ -s /etc/nvme/hostnqn ]] || nvme gen-hostnqn >/etc/nvme/hostnqn
  grep -q @ISCSIADM /proc/net/unix || iscsid </dev/null &>/dev/null`;

/** In the pod's own copy of the files, so that only the host's programs and names can serve. */
const AS_IMAGE = 'rm -rf /etc/iscsi /etc/nvme /usr/*bin/iscsiadm /usr/sbin/nvme; exec unshare --net node "$@"';

/** The connectors as in a node's pod in the guest, with tgtd on the guest's loopback, and its kernel's NVMe target. */
export async function startConnectors(guest: Pick<GuestLab, 'dir' | 'run'>) {
  const sh = async (script: string, options = {}) => (await guest.run(['bash', '-ec', script], options)).stdout;
  const id = randomUUID().slice(0, 8);
  const dir = `/var/lib/hawser/connectors-${id}`;
  const [tgt] = await Promise.all([startTgt(), sh(`${SET_UP}; mkdir -p ${dir}`)]);
  const portal = `127.0.0.1:${tgt.port}`;
  const tunnel = (verb: string) =>
    execa('ssh', [
      '-F',
      '/dev/null',
      '-S',
      join(guest.dir, 'ssh'),
      '-O',
      verb,
      '-R',
      `${portal}:${portal}`,
      'root@lab',
    ]);
  await tunnel('forward');

  const program = [AS_POD, 'sh', '-c', AS_IMAGE, 'sh', join(REPO, 'test/lab/fixtures/connectors-server.js'), dir];
  const server = guest.run(program, { stderr: 'inherit', buffer: false, reject: false });
  const answers = createInterface({ input: server.stdout })[Symbol.asyncIterator]();
  async function ask(...request: unknown[]) {
    server.stdin.write(`${JSON.stringify(request)}\n`);
    const { value, error } = JSON.parse((await answers.next()).value);
    if (error) throw Object.assign(new Error(error.message), error);
    return value;
  }

  const ports: number[] = [];
  return {
    dir,
    sh,
    tgt,
    ask,
    connect: (ref: string, disk: RemoteDisk, readOnly = false): Promise<string> =>
      ask('connect', ref, disk, { readOnly }),
    disconnect: (ref: string) => ask('disconnect', ref),
    /** How many sessions and controllers the guest has with the target of this name. */
    sessions: async (name: string) =>
      Number(
        await sh(`cat /sys/class/{iscsi_session/*/targetname,nvme/*/subsysnqn} 2>/dev/null | grep -cxF ${name} || :`),
      ),
    /** Writes past the page cache. */
    write: (device: string, text: string) =>
      sh(`printf ${text} | dd of=${device} bs=4k conv=sync,nocreat oflag=direct`),

    async addTarget(name: string, chap?: ChapAccount) {
      const iqn = `iqn.2001-04.com.example:${id}-${name}`;
      const tid = await tgt.addTarget(iqn, chap);
      const addLun = async (lun: number, serial = `${id}-${name}-${lun}`, wwn = ''): Promise<IscsiDisk> => {
        await tgt.addLun(tid, lun, { serial, wwn });
        return { kind: 'iscsi', portal, iqn, lun, serial, chap };
      };
      return { iqn, tid, addLun };
    },

    /** It has a port of its own, and admits only the host's NQN. */
    async addSubsystem(name: string) {
      const [nqn, port] = [`nqn.2014-08.com.example:${id}-${name}`, 14420 + ports.length];
      const [subsystem, listener] = [`${NVMET}/subsystems/${nqn}`, `${NVMET}/ports/${port}`];
      const address = { portal: `127.0.0.1:${port}`, nqn };
      const fileOf = (namespace: number) => `${dir}/${name}-${namespace}.img`;
      ports.push(port);
      await sh(`host=${NVMET}/hosts/$(</etc/nvme/hostnqn); mkdir -p $host; mkdir ${subsystem} ${listener}; cd ${listener}
        echo tcp >addr_trtype; echo ipv4 >addr_adrfam; echo 127.0.0.1 >addr_traddr; echo ${port} >addr_trsvcid
        ln -s $host ${subsystem}/allowed_hosts/; ln -s ${subsystem} subsystems/`);
      return {
        ...address,
        fileOf,
        /** Replaces the namespace that has this id. */
        async addNamespace(namespace: number): Promise<NvmeDisk> {
          const [uuid, nguid, folder] = [randomUUID(), randomUUID(), `${subsystem}/namespaces/${namespace}`];
          await sh(`[[ ! -d ${folder} ]] || rmdir ${folder}; truncate -s 64M ${fileOf(namespace)}; mkdir ${folder}; cd ${folder}
            echo ${fileOf(namespace)} >device_path; echo ${uuid} >device_uuid; echo ${nguid} >device_nguid; echo 1 >enable`);
          return { kind: 'nvme', ...address, uuid, nguid };
        },
        goAway: () => sh(`rm ${listener}/subsystems/${nqn}`),
        comeBack: () => sh(`ln -s ${subsystem} ${listener}/subsystems/`),
      };
    },

    async stop() {
      server.stdin.end();
      await server;
      await sh(`shopt -s nullglob
        for session in /sys/class/iscsi_session/*; do
          if grep -q :${id}- $session/targetname; then iscsiadm -m session -r \${session##*session} -u; fi
        done
        for controller in /sys/class/nvme/*; do
          if grep -q :${id}- $controller/subsysnqn; then echo 1 >$controller/delete_controller; fi
        done
        for link in ${NVMET}/ports/*/subsystems/*:${id}-* ${NVMET}/subsystems/*:${id}-*/allowed_hosts/*; do rm $link; done
        for folder in ${NVMET}/subsystems/*:${id}-*{/namespaces/*,} ${ports.map((port) => `${NVMET}/ports/${port}`).join(' ')}; do
          rmdir $folder
        done
        rm -rf --one-file-system ${dir}`).finally(() => Promise.all([tunnel('cancel'), tgt.stop()]));
    },
  };
}
