import { generate } from "../../../generate.js";

export async function GET({ nextUrl }) {
  return new Response(await generate(nextUrl.searchParams.get("model")));
}
