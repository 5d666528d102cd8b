// How long 200 Ceph claims take to be Bound, beside the same cluster binding 200 claims to PVs that exist.
import { setTimeout as sleep } from 'node:timers/promises';
import { claim, startInstalled, storageClass } from '../lab/installed.js';
import { eventually } from '../lab/labs.js';

const COUNT = 200;
const range = (prefix: string) => Array.from({ length: COUNT }, (_, index) => `${prefix}-${index}`);

export default async function () {
  const lab = await startInstalled({ settings: { controllerReplicas: 2 } });
  const { kube, read } = lab;
  const allIn = (phase: string, path: string, className: string) =>
    eventually(
      async () => {
        const { items } = await read(`/api/v1/${path}`);
        const done = items.filter(({ spec, status }) => spec.storageClassName === className && status.phase === phase);
        if (done.length < COUNT) throw new Error(`Only ${done.length} ${path} of ${className} are ${phase}.`);
      },
      300_000,
      1000,
    );
  const secondsToBind = async (className: string) => {
    console.error(`Binding ${COUNT} claims of the class ${className}`);
    const start = performance.now();
    await kube.apply(...range(className).map((name) => claim(name, className)));
    await allIn('Bound', 'persistentvolumeclaims', className);
    return Number(((performance.now() - start) / 1000).toFixed(1));
  };

  try {
    await lab.example('ceph');
    await lab.ready('ceph');
    const source = { capacity: { storage: '320Mi' }, accessModes: ['ReadWriteOnce'], hostPath: { path: '/unused' } };
    const spec = { storageClassName: 'existing', ...source };
    await kube.apply(
      storageClass('existing', 'kubernetes.io/no-provisioner'),
      ...range('existing').map((name) => ({ apiVersion: 'v1', kind: 'PersistentVolume', metadata: { name }, spec })),
    );
    await allIn('Available', 'persistentvolumes', 'existing');
    const existingSeconds = await secondsToBind('existing');
    await sleep(2000);
    const cephSeconds = await secondsToBind('ceph');

    const { stdout } = await kube.on('node1', ['ps', 'axeww', '-o', 'rss=,args=']);
    const kib = Number.parseInt(stdout.split('\n').find((line) => line.includes('HAWSER_ROLE=node')) ?? '');
    const ratio = Number((cephSeconds / existingSeconds).toFixed(2));
    return { claims: COUNT, existingSeconds, cephSeconds, ratio, idleNodeMiB: Math.round(kib / 1024) };
  } finally {
    await lab.stop();
  }
}
