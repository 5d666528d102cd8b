import { CONFIG_MAPS } from '../kinds.js';
import { BACKEND_LABEL } from '../names.js';
import type { Context } from './context.js';
import { type Order, orderSchema } from './order.js';

const ORDER_LABEL = 'hawser.dev/order';

/**
 * The volumes that may exist and have no PV yet. Each is written down before it is made, so that the next leader can
 * finish it whatever became of its claim. They are ConfigMaps: a finalizer on the claim would do too, but each write to
 * a claim costs Kubernetes's rate-limited binder another round. Only the leader writes them, so it reads them once.
 */
export class OrderBook {
  private readonly orders = new Map<string, Order>();

  constructor(private readonly context: Context) {}

  /** Returns the names of the orders that an earlier leader left. */
  async load(signal: AbortSignal): Promise<string[]> {
    const { client, namespace, engine } = this.context;
    const labelSelector = `${ORDER_LABEL},${BACKEND_LABEL}=${engine.name}`;
    for (const { metadata, data } of await client.list(CONFIG_MAPS, { namespace, labelSelector }, signal)) {
      try {
        this.orders.set(metadata.name, orderSchema.parse(JSON.parse(data?.order ?? '')));
      } catch {
        engine.log.warn('An order is damaged or from a newer Hawser, and is left alone.', { configMap: metadata.name });
      }
    }
    return [...this.orders.keys()];
  }

  get(name: string): Order | undefined {
    return this.orders.get(name);
  }

  async open(order: Order, signal: AbortSignal): Promise<void> {
    const { client, namespace, engine } = this.context;
    const metadata = { name: order.name, namespace, labels: { [ORDER_LABEL]: '', [BACKEND_LABEL]: engine.name } };
    await client.apply(CONFIG_MAPS, { metadata, data: { order: JSON.stringify(order) } }, signal);
    this.orders.set(order.name, order);
  }

  async close(name: string, signal: AbortSignal): Promise<void> {
    if (!this.orders.has(name)) return;
    await this.context.client.delete(CONFIG_MAPS, { name, namespace: this.context.namespace }, signal);
    this.orders.delete(name);
  }
}
