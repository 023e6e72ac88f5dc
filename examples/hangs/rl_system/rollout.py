"""For each prompt that a trainer sends, makes up a few answers and returns their rewards."""

import asyncio
import json
import sys

REWARD_PORT = int(sys.argv[1])


def generate(prompt, sample):
    if (prompt, sample) == (20, 3):
        return ""  # as a model does, once in a while
    return "x" * (sample + 1)


async def reward_of(answer):
    reader, writer = await asyncio.open_connection("127.0.0.1", REWARD_PORT)
    writer.write(f"GET /{answer} HTTP/1.0\r\n\r\n".encode())
    reply = await reader.read()
    writer.close()
    return float(reply.rpartition(b"\r\n")[2])


async def roll_out(reader, writer):
    prompt = int(await reader.readline())
    answers = [generate(prompt, sample) for sample in range(4)]
    rewards = await asyncio.gather(*map(reward_of, answers))
    writer.write(json.dumps(rewards).encode())
    writer.close()


async def main():
    server = await asyncio.start_server(roll_out, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
