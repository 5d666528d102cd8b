import { type InlineVolumes, serveFlex } from '@hawser/frontend-flex';
import type { Engine } from '@hawser/sdk/engine';
import type { Part } from './parts.js';
import type { Settings } from './settings.js';

/** Serves the Flex driver. In a Kubernetes cluster, it asks the API server which volumes are inline. */
export async function startFlex(engine: Engine, flexDir: string, settings: Settings): Promise<Part> {
  const { kubeletDir, store, flexInline = store === 'kubernetes' ? 'refuse' : 'allow' } = settings;
  if (flexInline === 'allow') return serveFlex(engine, { flexDir, kubeletDir });

  const [{ connectKube }, { PODS }] = await Promise.all([import('@hawser/kube'), import('../kinds.js')]);
  const client = await connectKube();
  const inlineVolumes: InlineVolumes = async ({ uid, name, namespace }, signal) => {
    const pod = await client.get(PODS, { name, namespace }, signal);
    if (pod?.metadata.uid !== uid) return undefined;
    return (pod.spec?.volumes ?? []).filter(({ flexVolume }) => flexVolume).map((volume) => volume.name);
  };
  const server = await serveFlex(engine, { flexDir, kubeletDir, inlineVolumes });
  return { stop: () => server.stop().finally(() => client.close()) };
}
