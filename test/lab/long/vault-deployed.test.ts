// The chart's values in docs/key-providers.md, with a Vault that asks the cluster's own API server about logins.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { parse } from 'yaml';
import { codeBlocks } from '../../code-blocks.js';
import { CHART, IMAGE, type Installed, claim, reporting, startInstalled } from '../installed.js';
import { LAB_START_MS, eventually } from '../labs.js';
import { type VaultLab, startVault } from '../vault.js';

let lab: Installed;
let vault: VaultLab;

const noted = reporting(() => lab);
const kubectl = (...args: string[]) => lab.kube.kubectl(...args);
const inPod = (pods: string, ...command: string[]) => kubectl('-n', 'hawser', 'exec', pods, '--', ...command);

async function allowLogins() {
  await kubectl('create', 'serviceaccount', 'reviewer');
  await kubectl(
    'create',
    'clusterrolebinding',
    'reviewer',
    '--clusterrole=system:auth-delegator',
    '--serviceaccount=default:reviewer',
  );
  const [{ cluster }] = JSON.parse(await kubectl('config', 'view', '--flatten', '--minify', '-o', 'json')).clusters;
  const config = {
    kubernetes_host: cluster.server,
    kubernetes_ca_cert: atob(cluster['certificate-authority-data']),
    token_reviewer_jwt: await kubectl('create', 'token', 'reviewer'),
    disable_local_ca_jwt: true,
  };
  await vault.vault(['auth', 'enable', 'kubernetes']);
  await vault.vault(['write', 'auth/kubernetes/config', '-'], JSON.stringify(config));
  const [role] = /write auth\/kubernetes\/role.*/s.exec(codeBlocks('key-providers.md', 'sh')[1]);
  await vault.vault(role.trim().split(/[\s\\]+/));
}

beforeAll(
  noted(async () => {
    lab = await startInstalled({ bare: true });
    vault = await startVault({ prefix: lab.kube.prefix('cp'), host: '10.77.0.1', tls: true });
    await allowLogins();
    const { vaultAddress, vaultTLSServerName, vaultCAFile } = vault.settings;
    const values = parse(codeBlocks('key-providers.md', 'yaml')[0]);
    Object.assign(values.keyProviders.main, { vaultAddress, vaultTLSServerName });
    const { attributesClasses } = parse(codeBlocks('chart.md', 'yaml')[1].replaceAll('ceph', 'local'));
    // The lab's machines have no kernel modules.
    const settings = { modulesDir: 'none', controllerReplicas: 1 };
    const input = JSON.stringify({ ...values, attributesClasses, settings, image: IMAGE, createNamespace: true });
    const flags = [
      '-n',
      'hawser',
      '--create-namespace',
      '-f',
      '-',
      '--set-file',
      `secrets.vault.ca\\.crt=${vaultCAFile}`,
    ];
    await lab.kube.on('cp', ['helm', 'install', 'hawser', CHART, ...flags], { input });
    await lab.ready('local');
  }),
  LAB_START_MS,
);

afterAll(async () => {
  await vault?.stop();
  await lab?.stop();
}, 120_000);

it(
  'is reached from both kinds of pod, and the image has the tools',
  noted(async () => {
    for (const pods of ['deploy/hawser-local-controller', 'ds/hawser-local-node'])
      expect(await inPod(pods, 'hawser', 'doctor')).toMatch(/^ok +key provider main: /m);
    const found = await inPod('ds/hawser-local-node', 'which', 'cryptsetup', 'dmsetup', 'fstrim');
    expect(found.split('\n')).toHaveLength(3);
  }),
);

it('has the attributes class of docs/chart.md', async () => {
  expect(await lab.kube.get('volumeattributesclass', 'slow')).toMatchObject({ driverName: 'local.hawser.dev' });
});

it(
  "keeps a claim's key for as long as its volume",
  noted(async () => {
    const made = claim('secret', 'encrypted', {}, '32Mi');
    const annotations = { 'volume.kubernetes.io/selected-node': 'node1' };
    await lab.kube.apply({ ...made, metadata: { ...made.metadata, annotations } });
    await kubectl('wait', '--for=jsonpath={.status.phase}=Bound', 'pvc/secret', '--timeout=60s');
    const [{ spec }] = (await lab.kube.get('pv')).items;
    expect(await vault.keys()).toEqual([spec.csi.volumeAttributes.encryptionKeyID]);
    await kubectl('delete', 'pvc', 'secret');
    await eventually(async () => expect(await vault.keys()).toEqual([]), 30_000, 1000);
  }),
);
