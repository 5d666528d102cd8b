import { type Client, type Description, Status } from '@hawser/frontend-csi/client';
import { type Finding, messageOf } from '@hawser/sdk';
import { STORE_REMEDY, ok, runCheck, warning, warnings } from './findings.js';
import { checkHealth, checkPools } from './health.js';
import { readClusterView, referencedHandles } from './kubernetes.js';
import { type ClusterView, staleHold, stuckOperations, unreferencedVolumes, volumeProblems } from './problems.js';

/** Asks a running driver for its health, holds, operations, pools and volumes, and checks them. */
export async function checkRunningDriver(
  { admin }: Client,
  driver: Description,
  kubernetes: boolean,
): Promise<Finding[]> {
  // A node's pod has no right to read the whole cluster, and the doctor must not report that as a fault.
  const asksCluster = kubernetes && driver.role !== 'node';

  const health = async (): Promise<Finding[]> => {
    try {
      return checkHealth(await admin.getHealth(), driver.role);
    } catch (error) {
      if (!(error instanceof Error && 'code' in error && error.code === Status.UNIMPLEMENTED)) throw error;
      return [warning('health', ['This driver is too old to report its health.', 'Upgrade it.'])];
    }
  };

  const holds = async (signal: AbortSignal): Promise<Finding[]> => {
    const holders = (await admin.listHolds()).holds.flatMap((hold) => hold.holders);
    const findings = [ok('store', `It answers, and has ${holders.length} ${holders.length === 1 ? 'hold' : 'holds'}.`)];
    let cluster: ClusterView | undefined;
    try {
      if (asksCluster) cluster = await readClusterView(holders, signal);
    } catch (error) {
      const detail = `Their nodes and pods were not checked: ${messageOf(error)}`;
      findings.push(warning('holds', [detail, 'Use a kubeconfig that may list both.']));
    }
    const stale = holders
      .map((holder) => staleHold(holder, driver, Date.now(), cluster))
      .filter((problem) => problem !== undefined);
    return [...findings, ...warnings('holds', stale, 'None is stale.')];
  };

  const volumes = async (signal: AbortSignal): Promise<Finding[]> => {
    // Volumes are listed first, because a PersistentVolume is made after its volume.
    const all = (await admin.listVolumes()).volumes;
    const unreferenced = asksCluster ? unreferencedVolumes(all, await referencedHandles(signal)) : [];
    const allWell = `None of ${all.length} has a problem${asksCluster ? ', or lacks a PersistentVolume' : ''}.`;
    return warnings('volumes', [...volumeProblems(all), ...unreferenced], allWell);
  };

  const checks = await Promise.all([
    runCheck('health', 'Restart Hawser.', health),
    runCheck('store', STORE_REMEDY, holds),
    runCheck('operations', 'Restart Hawser.', async () =>
      warnings('operations', stuckOperations(await admin.listOperations()), 'None is stuck.'),
    ),
    runCheck('pools', STORE_REMEDY, async () => checkPools((await admin.listNodes()).nodes, driver.scope)),
    driver.role === 'node' ? [] : runCheck('volumes', 'Fix the other failures, and run the doctor again.', volumes),
  ]);
  return checks.flat();
}
