import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { REAL_NODE } from '../../real-node.js';
import { deleteSnapshot, requestSnapshot } from '../../snapshot-api.js';
import { type Cluster, type Key, type Storage, soon } from './cluster.js';

const MIB = 2 ** 20;
const RUN = randomBytes(8).toString('hex');
const markerOf = (name: string) => `marker-of-${name}-${RUN}`;

/** Each claim's first pod has the claim's name. No two tests share a volume. Argon2 is slow here, so most use Vault. */
export function encryptionTests(lab: Cluster) {
  const passphrases = new Set<string>();
  let tasks = '';

  const attributesOf = async (name: string) => (await lab.volumeOf(name)).spec.csi.volumeAttributes;

  async function setSecret(name: string, encryptionPassphrase = `pass ${randomBytes(12).toString('hex')}`) {
    passphrases.add(encryptionPassphrase);
    await lab.kube.apply({
      apiVersion: 'v1',
      kind: 'Secret',
      metadata: { name },
      stringData: { encryptionPassphrase },
    });
    return encryptionPassphrase;
  }

  async function fromVault(name: string) {
    const passphrase = await lab.vault.passphrase((await attributesOf(name)).encryptionKeyID);
    passphrases.add(passphrase);
    return passphrase;
  }

  /** Makes the claims and their pod, which writes a marker to each. Returns the first claim's passphrase. */
  async function startWriter(key: Key, ...claims: ReturnType<Cluster['claim']>[]) {
    const names = claims.map(({ metadata }) => metadata.name);
    const given = key === 'secret' && (await setSecret(names[0]));
    await lab.kube.apply(...claims, lab.pod(names[0], claims));
    await lab.running(names[0]);
    const write = (name: string) =>
      `to=/${name}; [ -b $to ] || to=$to/marker; echo ${markerOf(name)} | dd of=$to conv=fsync`;
    await lab.sh(names[0], names.map(write).join('\n'));
    return given || fromVault(names[0]);
  }

  /** Copies all that the storage system has of a volume to a file on the node, without Hawser. Returns the file's path. */
  async function storedBytes(name: string, storage: Storage) {
    const copy = `/root/${name}.img`;
    const { metadata, spec } = await lab.volumeOf(name);
    const { pool, imageName, dataset, path } = spec.csi.volumeAttributes ?? {};
    if (storage === 'rbd') {
      const exported = await lab.ceph.run(['rbd', 'export', `${pool}/${imageName}`, '-'], {
        encoding: 'buffer',
        stripFinalNewline: false,
      });
      await lab.node.sh(`cat >${copy}`, { input: exported.stdout });
    } else {
      const scaffold = `/var/lib/hawser/backends/acme/volume-${metadata.name}.img`;
      const source = { zvol: `/dev/zvol/${dataset}`, image: path, scaffold }[storage];
      await lab.node.sh(`dd if=${source} of=${copy} bs=4M iflag=direct`);
    }
    return copy;
  }

  const search = (file: string, name: string) =>
    `LC_ALL=C grep -qaF ${markerOf(name)} ${file} && echo found || { [ $? = 1 ] && echo absent; }`;

  /** Searches what the node's own cryptsetup makes of the bytes. */
  function searchOpened(file: string, name: string, passphrase: string) {
    const script = `cryptsetup open --readonly --key-file=- ${file} stock-${name}
      trap 'cryptsetup close stock-${name}' EXIT
      ${search(`/dev/mapper/stock-${name}`, name)}`;
    return lab.node.sh(script, { input: passphrase });
  }

  async function expectEncrypted(name: string, storage: Storage, passphrase: string, written = name) {
    const file = await storedBytes(name, storage);
    expect(await lab.node.sh(search(file, written))).toBe('absent');
    expect(await searchOpened(file, written, passphrase)).toBe('found');
  }

  /** Of the device that the pod has, or has mounted, and as the claim says. */
  async function expectSize(name: string, mib: number) {
    const mounted = `cat /sys/dev/block/$(awk '$5 == "/${name}" { print $3 }' /proc/self/mountinfo)/size`;
    const sectors = await lab.sh(name, `if [ -b /${name} ]; then blockdev --getsz /${name}; else ${mounted}; fi`);
    expect(512 * Number(sectors)).toBe(mib * MIB);
    expect((await lab.kube.get('pvc', name)).status.capacity.storage).toBe(`${mib}Mi`);
  }

  const deletePod = (name: string) => lab.kubectl('delete', 'pod', name, '--timeout=120s');

  async function unstage(name: string) {
    const { metadata } = await lab.volumeOf(name);
    expect(await lab.kubectl('get', 'volumeholds', '-o', 'json')).toContain(metadata.name);
    await deletePod(name);
    await soon(async () => expect(await lab.kubectl('get', 'volumeholds', '-o', 'json')).not.toContain(metadata.name));
  }

  /** Searches for every passphrase so far. Each place must show something of the plain claim `control`. */
  async function expectNoLeak(control: string) {
    const encodings = ['utf8', 'base64', 'hex'] as const;
    const wanted = [...passphrases].flatMap((one) => encodings.map((as) => Buffer.from(one).toString(as)));

    const logs = await lab.kubectl('-n', 'hawser', 'logs', '-l', 'hawser.dev/backend', '--tail=-1');
    const objects = await lab.kubectl('get', 'hawser,pv,pvc,volumesnapshotcontents,events', '-A', '-o', 'json');
    const { name } = (await lab.volumeOf(control)).metadata;
    expect([logs.includes(name), objects.includes(name)]).toEqual([true, true]);
    expect(wanted.filter((one) => [logs, objects, tasks].some((text) => text.includes(one)))).toEqual([]);

    // Beside the host's folders, what the driver wrote inside its container.
    const containers = "$(findmnt -rnt overlay -o OPTIONS | grep -Po 'upperdir=\\K[^,]+')";
    const grep = `LC_ALL=C grep -rhoasF -f - /var/lib/hawser /var/lib/kubelet/plugins /var/log/pods ${containers}`;
    const input = [...wanted, markerOf(control)].join('\n');
    expect(await lab.node.sh(`${grep} | sort -u`, { input })).toBe(markerOf(control));
  }

  /** The tests of one storage: its own, and then the one that all have. */
  function describeStorage(storage: Storage, key: Key, ownTests: () => void) {
    describe(storage, () => {
      beforeAll(lab.noted(() => lab.serve(storage)));
      afterAll(lab.noted(() => lab.clear()));
      ownTests();
      it(
        `hides a marker from the storage, shows it to cryptsetup, and leaks no passphrase (${key})`,
        lab.noted(async () => {
          const control = `${storage}-control`;
          const passphrase = await startWriter(key, lab.claim(storage, storage, key), lab.claim(control, storage));
          await expectSize(storage, 32);
          await expectEncrypted(storage, storage, passphrase);
          expect(await lab.node.sh(search(await storedBytes(control, storage), control))).toBe('found');
          await expectNoLeak(control);
        }),
      );
    });
  }

  beforeAll(() => {
    // A task is in the store only while it runs. The watch ends with the cluster.
    const watch = lab.kube.on('cp', ['kubectl', 'get', 'nodetasks', '--watch', '-o', 'json'], { reject: false });
    watch.stdout.on('data', (text) => (tasks += text));
  });

  describeStorage('image', 'vault', () => {
    it(
      'refuses a wrong passphrase by name, writes nothing, and takes the right one again',
      lab.noted(async () => {
        const locked = lab.claim('locked', 'image', 'secret');
        const right = await startWriter('secret', locked);
        await unstage('locked');
        const checksum = `cksum ${(await attributesOf('locked')).path}`;
        const before = await lab.node.sh(checksum);

        await setSecret('locked');
        await lab.kube.apply(lab.pod('next', [locked]));
        const failures = ['events', '--field-selector=involvedObject.name=next,reason=FailedMount'];
        const refusal = /encryptionPassphrase.* does not open volume/;
        await soon(async () => expect(await lab.kubectl('get', ...failures)).toMatch(refusal));
        expect(await lab.node.sh(checksum)).toBe(before);

        await setSecret('locked', right);
        await lab.running('next');
        expect(await lab.sh('next', 'cat /locked/marker')).toBe(markerOf('locked'));
      }),
    );
  });

  describeStorage('scaffold', 'secret', () => {
    it(
      'changes the key under a running pod',
      lab.noted(async () => {
        const old = await startWriter('vault', lab.claim('rekeyed', 'scaffold', 'vault'));
        const { volumeHandle } = (await lab.volumeOf('rekeyed')).spec.csi;
        const controller = ['-n', 'hawser', 'exec', 'deploy/hawser-acme-controller', '--'];
        lab.say(await lab.kubectl(...controller, 'hawser', 'volume', 'rekey', volumeHandle));
        await lab.sh('rekeyed', `echo ${markerOf('later')} | dd of=/rekeyed/later conv=fsync`);

        const file = await storedBytes('rekeyed', 'scaffold');
        await expect(searchOpened(file, 'later', old)).rejects.toThrow('No key available with this passphrase');
        expect(await searchOpened(file, 'later', await fromVault('rekeyed'))).toBe('found');
      }),
    );
  });

  describeStorage('zvol', 'secret', () => {
    it(
      'encrypts a raw block claim',
      lab.noted(async () => {
        const passphrase = await startWriter('vault', lab.claim('raw', 'zvol', 'vault', { volumeMode: 'Block' }));
        await expectSize('raw', 32);
        await expectEncrypted('raw', 'zvol', passphrase);
      }),
    );

    it(
      'restores a snapshot to a claim that outlives its origin, the snapshot and their keys',
      lab.noted(async () => {
        await startWriter('vault', lab.claim('origin', 'zvol', 'vault'));
        const origin = await lab.volumeOf('origin');
        await requestSnapshot(lab.kube, 'kept', origin.spec.csi);
        await lab.kubectl(
          'wait',
          '--for=jsonpath={.status.readyToUse}=true',
          'volumesnapshotcontent/kept',
          '--timeout=120s',
        );

        const dataSource = { apiGroup: 'snapshot.storage.k8s.io', kind: 'VolumeSnapshot', name: 'kept' };
        const restored = lab.claim('restored', 'zvol', 'vault', { dataSource });
        restored.metadata.annotations = { 'volume.kubernetes.io/selected-node': REAL_NODE };
        await Promise.all([lab.kube.apply(restored), deletePod('origin')]);
        await lab.kubectl('wait', '--for=jsonpath={.status.phase}=Bound', 'pvc/restored', '--timeout=120s');
        await Promise.all([deleteSnapshot(lab.kube, 'kept'), lab.kubectl('delete', 'pvc', 'origin', '--timeout=60s')]);
        await lab.kubectl('wait', '--for=delete', `pv/${origin.metadata.name}`, '--timeout=120s');
        expect(await lab.vault.keys()).not.toContain(origin.spec.csi.volumeAttributes.encryptionKeyID);

        await lab.kube.apply(lab.pod('restored', [restored]));
        await lab.running('restored');
        expect(await lab.sh('restored', 'cat /restored/marker')).toBe(markerOf('origin'));
        await expectSize('restored', 32);
        await expectEncrypted('restored', 'zvol', await fromVault('restored'), 'origin');
      }),
    );
  });

  describeStorage('rbd', 'vault', () => {
    it(
      'grows a claim under its pod',
      lab.noted(async () => {
        const passphrase = await startWriter('vault', lab.claim('grown', 'rbd', 'vault'));
        const patch = JSON.stringify({ spec: { resources: { requests: { storage: '64Mi' } } } });
        await lab.kubectl('patch', 'pvc', 'grown', '--type=merge', '-p', patch);
        await soon(async () => {
          // kubelet looks for a pending resize when a pod changes, and else only once a minute.
          await lab.kubectl('annotate', '--overwrite', 'pod', 'grown', `lab/looked=${Date.now()}`);
          expect((await lab.kube.get('pvc', 'grown')).status.capacity.storage).toBe('64Mi');
        });
        await expectSize('grown', 64);
        const [blocks, size] = (await lab.sh('grown', "stat -f -c '%b %S' /grown")).split(' ').map(Number);
        expect(blocks * size).toBeGreaterThan(48 * MIB);
        await expectEncrypted('grown', 'rbd', passphrase);
      }),
    );
  });
}
